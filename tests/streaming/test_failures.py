import pytest


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_a_failing_command_shows_its_status_and_stderr(stream, role):
    commands = {"mapper": "cat", "reducer": "cat", role: "cat; echo no luck >&2; exit 3"}
    ran = stream(b"a\t1\n", *(f"--{name}={text}" for name, text in commands.items()))
    assert ran.code == 1
    assert f"The {role} `{commands[role]}` exited with status 3" in ran.stderr
    assert "\n  no luck" in ran.stderr
    assert not ran.output.exists()


@pytest.mark.parametrize(
    ("mapper", "message"),
    [
        ("(exit 4) | cat", "status 4"),
        ("(exit 4) | cat; echo fine", "status 4"),
        ("(exit 4) | yes | head -n 1", "status 4"),
        ("false && echo never", "status 1"),
        ("{ (exit 4) | cat; } | cat", "status 4"),
        ("sh -c 'kill -PIPE $$'", "status 141 (SIGPIPE)"),
        ("sh -c 'kill -KILL $$' | cat", "status 137 (SIGKILL)"),
        ("kill -KILL $$", "killed by SIGKILL"),
        ("no-such-program", "--include"),
        ("grep absent", "no line matches"),
        ("echo 'open", "status 2"),
        ("cat |", "status 2"),
    ],
)
def test_no_failure_passes_silently(stream, mapper, message):
    ran = stream(b"a\n", "--mapper", mapper)
    assert ran.code == 1
    assert message in ran.stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["yes a | head -n 1"],
        ["yes a | head -n 1; true # a comment"],
        ["{ grep absent || [ $? = 1 ]; } | cat; echo a"],
        ["if false; then :; fi; cat; ! false"],
        ["cat; exit 1", "-D", "stream.non.zero.exit.is.failure=false"],
        # What is left running holds stderr, and leaves when the task closes it.
        ["cat; (while echo . >&2; do sleep 0.05; done) >/dev/null &"],
    ],
)
def test_what_is_no_failure(stream, flags):
    assert stream(b"a\n", "--mapper", *flags).parts == [b"a\n"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sort-key", "2,2n"], "--key-fields 2"),
        (["--sort-key", "0,1"], "counting from 1"),
        (["--key-fields", 0], "--key-fields must be"),
        (["--separator", ""], "cannot be empty"),
        (["--reducer", " "], "--reducer is empty"),
        (["--env", "X"], "NAME=VALUE"),
        (["--skip-bad-records", 1], "which line"),
        (["-D", "mapreduce.job.reduces=few"], "whole number"),
        (["-D", "stream.map.output=typedbytes"], "not supported"),
        (["-D", "mapred.output.compress=true"], "--compress"),
        (["-D", "mapred.output.key.comparator.class=my.Own"], "Java class"),
    ],
)
def test_wrong_use_is_refused(stream, flags, message):
    ran = stream(b"a\n", "--mapper", "cat", *flags)
    assert ran.code == 2
    assert message in ran.stderr
