"""Turning a filter on tags into SQL whose cost depends on neither their order nor how many sessions have one."""

from typing import NamedTuple

from .segment_table import Query

_NTH_NEWEST = "(SELECT touched FROM tags WHERE tag = {tag} ORDER BY touched DESC LIMIT 1 OFFSET {few})"


class Ranked(NamedTuple):
    """Tags with the rarest first. `common` says that even that one is on more than a few sessions."""

    tags: list[bytes]
    common: bool

    def condition(self, log: str) -> str:
        """Return the SQL that the log numbered `log` has the tags, which are its parameters.

        The database reads all of a subquery's rows before it gives one, so only a rare tag is asked for in that way.
        """
        if self.common or not self.tags:
            return has_tags(self.tags, log)
        return f"{log} IN (SELECT log FROM tags WHERE tag = ?) AND {has_tags(self.tags[1:], log)}"


def rank(query: Query, tags: list[bytes], few: int) -> Ranked:
    """Order tags by how far back their latest `few` sessions reach, which reads no more than that many of each."""
    if not tags:
        return Ranked([], common=True)
    (times,) = query("SELECT " + ", ".join([_NTH_NEWEST.format(tag="?", few=few)] * len(tags)), tags)
    ranked = sorted((time is not None, time, tag) for time, tag in zip(times, tags, strict=True))
    return Ranked([tag for _, _, tag in ranked], common=ranked[0][0])


def rarest(tags: list[bytes], few: int) -> str:
    """Return the SQL for the tag that `rank` puts first, which saves a round trip. `tags` are its parameters."""
    given = " UNION ALL ".join(["SELECT ? AS wanted"] * len(tags))
    reach = _NTH_NEWEST.format(tag="wanted", few=few)
    ranked = f"SELECT wanted, coalesce({reach}, 0) AS reach FROM ({given}) given"
    return f"(SELECT wanted FROM ({ranked}) ranked ORDER BY reach LIMIT 1)"


def has_tags(tags: list[bytes], log: str) -> str:
    """Return the SQL that the log numbered `log` has each of `tags`, which are its parameters, by a lookup each."""
    return " AND ".join([f"EXISTS (SELECT 1 FROM tags o WHERE o.log = {log} AND o.tag = ?)"] * len(tags)) or "1 = 1"
