"""What a store turns out to do differently from AWS."""

from enum import Enum


class Trait(Enum):
    """Each value goes on from "the server"."""

    OLD_LISTINGS = "has no working listings of version 2, so version 1 is used"
    CALLS_DISAGREE = "describes an object differently in a HEAD and in a listing, so each look asks for both"
    SKEWED_CLOCK = "has another time than this machine, so requests are dated by its clock"
    HIDES_MISSING = "answers 403 for a missing key, so a listing confirms each absence"
    IGNORES_RANGE = "sends no part of an object, so a download that was cut is fetched from its start"
    NO_CONDITIONAL_DELETE = "refuses conditional deletions, so only a look just before protects a newer upload"
    NO_CONDITIONAL_COPY = "refuses conditional copies, so only a look just before protects the destination"
    NO_COPY = "makes no copies, so a move downloads and uploads the object"
