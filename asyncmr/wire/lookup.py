"""The input and the answer of a *lookup* task, which finds the stages that a cache holds whole."""

from asyncmr.wire.attempts import Outcome
from asyncmr.wire.messages import Message
from asyncmr.wire.stages import StageSpec


class Lookup(Message, frozen=True):
    """The job's stages, and the identity of each task's splits for those that read files.

    Each lookup task looks at the whole plan. They share the copying of outputs, by the tasks' numbers.
    """

    stages: list[StageSpec]
    identities: list[list[str]]


type FoundOutcomes = list[tuple[int, int, Outcome]]
"""A lookup task's summary: the outcomes of its share of the tasks, each after its stage and its number."""
