"""While a recording watches a run's usage, the application can still treat it as the framework's own object."""

import copy
import dataclasses
import pickle
from contextlib import contextmanager

import pytest
from agents import Usage
from pydantic_ai.usage import RunUsage

from turnlog.integrations.openai_agents.model_calls import unwatch, watch
from turnlog.integrations.pydantic_ai.model_calls import watching


@contextmanager
def watched(cls):
    total = cls(requests=1, input_tokens=7)
    if cls is RunUsage:
        with watching(total, []):
            yield total
    else:
        watch(total, print)
        yield total
        unwatch(total)


@pytest.mark.parametrize("cls", [Usage, RunUsage])
def test_a_copy_or_a_pickle_of_a_watched_usage_is_the_frameworks_own(cls):
    expected = cls(requests=1, input_tokens=7, output_tokens=0)
    with watched(cls) as total:
        pickled = pickle.dumps(total)
        copies = [copy.copy(total), copy.deepcopy(total), dataclasses.replace(total), pickle.loads(pickled)]
        assert [(type(each), each) for each in copies] == [(cls, expected)] * 4
        assert b"turnlog" not in pickled
        assert (total, expected, total, repr(total)) == (expected, total, total, repr(expected))
        assert total != cls(requests=2)
