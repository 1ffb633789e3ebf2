import multiprocessing

import pytest

from nasoseg.batch.processes import Lost, in_processes
from nasoseg.devices import own_slot
from nasoseg.errors import UserError
from tests.support.tasks import obey


def test_a_worker_that_dies_loses_only_its_own_task():
    answers = dict(in_processes(obey, [0, "die", 1, 2, "exit", 3, 4, 5], 2))
    assert answers.pop("die") == Lost("was ended by signal 9")
    assert answers.pop("exit") == Lost("ended with status 3")
    assert sorted(answers) == list(range(6)) and all(isinstance(pid, int) for pid in answers.values())
    assert len(set(answers.values())) <= 4


def test_a_worker_that_hangs_is_stopped():
    ((_, answer),) = in_processes(obey, ["hang"], 1, longest_s=0.3)
    assert "was stopped" in answer.fate and not multiprocessing.active_children()


def test_a_refusal_ends_the_run_and_its_workers():
    with pytest.raises(UserError, match="nothing can run"):
        list(in_processes(obey, ["hang", "refuse"], 2))
    assert not multiprocessing.active_children()


def test_the_workers_of_a_machine_take_different_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    context = multiprocessing.get_context("spawn")
    with context.Pool(1) as first, context.Pool(1) as second:
        assert [pool.apply(own_slot, [4]) for pool in (first, second, first)] == [0, 1, 0]
