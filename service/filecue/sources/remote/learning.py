"""What has been learnt of one server, by using it."""

from enum import Enum

from filecue.system import logs


class Traits:
    """The ways in which a server has turned out to differ. Each trait's value goes on from "the server"."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._learnt: list[Enum] = []

    def __contains__(self, trait: Enum) -> bool:
        return trait in self._learnt

    def learn(self, trait: Enum) -> None:
        """Remember a trait, and log it the first time."""
        if trait not in self._learnt:
            self._learnt.append(trait)
            logs.logger().info("server_trait_learnt", server=self._server, reason=f"it {trait.value}")

    def phrases(self) -> list[str]:
        return [trait.value for trait in self._learnt]
