"""What a store turns out to do differently from AWS."""

from enum import Enum

from filecue.system import logs


class Oddity(Enum):
    OLD_LISTINGS = "listings of version 2 don't work, so version 1 is used"
    CALLS_DISAGREE = "HEAD and the listing describe an object differently, so each look asks for both"
    SKEWED_CLOCK = "its clock differs from this machine's, so requests are dated by the store's"
    HIDES_MISSING = "it answers 403 for a missing key, so a listing confirms each absence"
    IGNORES_RANGE = "it sends no part of an object, so a download that was cut is fetched from its start"
    NO_CONDITIONAL_DELETE = "it refuses conditional deletions, so only a look just before protects a newer upload"
    NO_CONDITIONAL_COPY = "it refuses conditional copies, so only a look just before protects the destination"
    NO_COPY = "it makes no copies, so a move downloads and uploads the object"


class Lessons:
    """The oddities that one store has shown so far. Each is logged once."""

    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        self.learnt: set[Oddity] = set()

    def learn(self, oddity: Oddity) -> None:
        if oddity not in self.learnt:
            self.learnt.add(oddity)
            logs.logger().info("server_ability_learnt", server=f"s3://{self._bucket}", reason=oddity.value)
