"""A command's environment variables: the properties of its job and its task, under Hadoop's names."""

import os
import re
from collections.abc import Mapping, Sequence

from asyncmr.cli.streaming.properties import OLD_NAMES, REDUCERS, TASK_VARIABLES, VARIABLES
from asyncmr.cli.streaming.settings import StreamSettings
from asyncmr.formats.base import Split
from asyncmr.task.context import current_task
from asyncmr.wire.http.secrecy import environment_without_token

_REFERENCE = re.compile(r"\$(\w+)|\$\{(\w+)\}|\{\{(\w+)\}\}")


def environment(settings: StreamSettings, splits: Sequence[Split] = ()) -> dict[str, str]:
    """`splits` are what a mapper or a combiner is working on, all from one file. A reducer has none."""
    task = current_task()
    name = f"{task.job}_{task.phase[0]}_{task.number:06}"
    properties = {
        **settings.properties,
        REDUCERS: str(task.reducers),
        "mapreduce.job.id": f"job_{task.job}",
        "mapreduce.task.id": f"task_{name}",
        "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt - 1}",
        "mapreduce.task.ismap": str(task.phase == "map").lower(),
        "mapreduce.task.partition": str(task.number),
        "mapreduce.task.output.dir": task.folder,
    }
    if splits:
        properties["mapreduce.map.input.file"] = splits[0].path
        properties["mapreduce.map.input.start"] = str(splits[0].start)
        properties["mapreduce.map.input.length"] = str(sum(split.end - split.start for split in splits))
    properties |= {old: properties[new] for old, new in OLD_NAMES.items() if new in properties}
    variables = environment_without_token()
    variables |= _of_phase(properties, task.phase, variables)
    limit = settings.longest_variable_characters
    variables |= {re.sub("[^0-9A-Za-z]", "_", key): value[:limit] for key, value in properties.items()}
    variables |= _assignments(properties.get(VARIABLES, ""), " ")
    variables |= settings.commands.variables
    if settings.commands.shipped:
        variables["PATH"] = os.pathsep.join([os.getcwd(), *os.get_exec_path(variables)])
    return variables


def _of_phase(properties: Mapping[str, str], phase: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that `mapreduce.map.env=A=1,B=$HOME` or `mapreduce.map.env.C=3` set.

    For a reducer the properties are `mapreduce.reduce.env`.
    """
    name = f"mapreduce.{phase}.env"
    given = _assignments(properties.get(name, properties.get(TASK_VARIABLES, "")), ",")
    given |= {key[len(name) + 1 :]: value for key, value in properties.items() if key.startswith(f"{name}.")}
    return {
        key: _REFERENCE.sub(lambda found: inherited.get("".join(found.groups("")), ""), value)
        for key, value in given.items()
    }


def _assignments(text: str, separator: str) -> dict[str, str]:
    return dict(each.strip().split("=", 1) for each in text.split(separator) if each.strip().find("=") > 0)
