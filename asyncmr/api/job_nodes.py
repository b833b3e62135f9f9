"""An `mr.Job` as part of a dataset."""

from typing import Any

from asyncmr.api.job import Job
from asyncmr.plan.nodes import Node


def apply_job(parent: Node, job: Job[Any, Any]) -> Node:
    raise NotImplementedError
