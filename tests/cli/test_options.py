"""An option's one declaration gives its keyword, its flag and its setting."""

import pytest

from asyncmr.cli.flags import Parser, add_run_flags, given_options
from asyncmr.cli.job_file import parse_with_job_file
from asyncmr.errors import UsageError
from asyncmr.plan.options import OPTIONS, Options
from asyncmr.wire.jobs import Settings


def run_parser():
    parser = Parser("run", "")
    parser.add_argument("job_file")
    add_run_flags(parser)
    return parser


def options_of(flags):
    return given_options(run_parser().parse_args(f"job.py in -o out {flags}".split()))


def test_no_flags_give_the_default_settings():
    assert options_of("") == {}
    assert Options().settings == Settings()


def test_every_flag_reaches_its_attribute_and_its_setting():
    given = options_of(
        "--maps 3 --reducers 2 --memory 2KB --overwrite --overwrite-partitions --single-file "
        "--max-attempts 7 --task-timeout 1.5 --no-backups --skip-bad-records 9 "
        "--priority 0 --include a --include b --temp-dir t --requirements r --cache c"
    )
    assert given.keys() == OPTIONS.keys()
    options = Options(**given)
    assert (options.maps, options.reducers, options.single_file, options.temp_dir) == (3, 2, True, "t")
    assert options.includes == ["a", "b"]
    assert options.settings == Settings(
        budget_bytes=2048,
        max_attempts=7,
        task_timeout_seconds=1.5,
        backups=False,
        skip_bad_records=9,
        overwrite=True,
        overwrite_partitions=True,
    )


@pytest.mark.parametrize("name", ["max_attempts", "task_timeout", "memory", "skip_bad_records"])
def test_none_is_refused_where_it_is_not_the_default(name):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} must be"):
        Options().updated({name: None})


@pytest.fixture
def parse(here, monkeypatch):
    monkeypatch.syspath_prepend(here)  # So that the path is put back.

    def with_parameters(parameters, *flags):
        (here / "a-job.py").write_text(f"def job({parameters}): pass")
        parser = run_parser()
        parser.add_argument("--added-later", default="ours")
        return parse_with_job_file(parser, ["a-job.py", "in", "-o", "out", *flags])

    return with_parameters


def test_a_parameter_takes_over_a_flag_that_the_first_release_lacked(parse):
    job_file, flags = parse("added_later=1", "--added-later", "5")
    assert job_file.arguments(flags) == {"added_later": 5}
    assert flags.added_later == "ours"


@pytest.mark.parametrize("parameters", ["maps=1", "backups=True", "x=True, no_x=1", "no_x=1, x=True"])
def test_a_parameter_may_not_take_a_reserved_flag_or_another_parameters(parse, parameters):
    with pytest.raises(UsageError, match="rename the parameter"):
        parse(parameters)
