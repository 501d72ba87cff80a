"""The entities that a case's accounts share."""

from collections import defaultdict

from eddywatch.consumers.report.details import CaseDetails

_MOST_DRAWN = 2


def shared_entities(case: CaseDetails) -> dict[str, list[str]]:
    """The accounts that paid with each, by a name such as "device D-17".

    Only a case that has a shared entity among its reasons has any: in another, two accounts with
    one address are as likely a coincidence.
    """
    users = defaultdict[str, dict[str, None]](dict)
    for record in case.drawn.values() if "shared_entity" in case.codes else ():
        for field, value in record.get("entities", {}).items():
            users[f"{field} {value}"][record["src"]] = None
    shared = sorted((each for each in users if len(users[each]) > 1), key=lambda e: -len(users[e]))
    return {name: [*users[name]] for name in shared[:_MOST_DRAWN]}
