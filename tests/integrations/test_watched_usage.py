"""While a recording watches a run's usage, the application can still treat it as the framework's own object."""

import copy
import dataclasses
import pickle

from pydantic_ai.usage import RunUsage

from turnlog.integrations.pydantic_ai.model_calls import watching


def test_a_copy_or_a_pickle_of_a_watched_usage_is_the_frameworks_own():
    total, expected = RunUsage(requests=1, input_tokens=7), RunUsage(requests=1, input_tokens=7, output_tokens=0)
    with watching(total, []):
        pickled = pickle.dumps(total)
        copies = [copy.copy(total), copy.deepcopy(total), dataclasses.replace(total), pickle.loads(pickled)]
        assert [(type(each), each) for each in copies] == [(RunUsage, expected)] * 4
        assert b"turnlog" not in pickled
        assert (total, expected, total, repr(total)) == (expected, total, total, repr(expected))
        assert total != RunUsage(requests=2)
