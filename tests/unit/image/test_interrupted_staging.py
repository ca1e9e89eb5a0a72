"""A staging folder is removed only after its workers have stopped writing, whenever the interrupts come."""

import os
import signal
import threading

import pytest

from kernelkiln.core import cache, interrupt
from kernelkiln.core.cache import Cache
from kernelkiln.image.layers import Layer
from kernelkiln.image.stage import Stager


class Worker:
    """Stands for the unpacking of a layer, and records whether its folder lasted until it had finished."""

    def __init__(self, signals):
        self.signals = signals
        self.began, self.finished, self.staging_ended = threading.Event(), threading.Event(), threading.Event()
        self.kept_its_folder = False

    def __call__(self, layer, work):
        work.mkdir()
        self.began.set()
        # Staging must not end before this worker does. The waits give it the chance to.
        for _ in range(self.signals):
            if not self.staging_ended.wait(0.05):
                os.kill(os.getpid(), signal.SIGUSR1)
        self.staging_ended.wait(0.05)
        self.kept_its_folder = work.is_dir()
        self.finished.set()


def stage_until_interrupted(worker, folder, monkeypatch):
    def raise_once_staging(*_):
        if not worker.staging_ended.is_set():
            raise KeyboardInterrupt

    monkeypatch.setattr(Stager, "_stage", worker)
    before = signal.signal(signal.SIGUSR1, raise_once_staging)
    try:
        stager = Stager(None, None, Cache(folder))
        with interrupt.scope(), pytest.raises(KeyboardInterrupt), stager.staging([Layer("system", ())]) as staged:
            list(staged)
    finally:
        worker.staging_ended.set()
        worker.finished.wait()
        signal.signal(signal.SIGUSR1, before)
    assert worker.kept_its_folder
    assert not list((folder / "scratch").iterdir())


def test_a_second_interrupt_does_not_remove_the_folder_under_a_worker(tmp_path, monkeypatch):
    stage_until_interrupted(Worker(signals=2), tmp_path, monkeypatch)


def test_a_worker_is_awaited_even_if_the_interrupt_came_while_it_was_starting(tmp_path, monkeypatch):
    worker, start = Worker(signals=0), threading.Thread.start

    def start_and_be_interrupted(thread):
        start(thread)
        worker.began.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_be_interrupted)
    stage_until_interrupted(worker, tmp_path, monkeypatch)


def test_a_folder_that_cannot_be_removed_yet_hides_no_interrupt_and_is_removed_later(tmp_path, monkeypatch):
    def meet_a_writer(path):
        raise FileNotFoundError(2, "No such file or directory", "include")

    with monkeypatch.context() as patch:
        patch.setattr(cache, "remove", meet_a_writer)
        with pytest.raises(KeyboardInterrupt), Cache(tmp_path).scratch():
            raise KeyboardInterrupt
        with pytest.raises(FileNotFoundError), Cache(tmp_path).scratch():
            pass
    Cache(tmp_path).sweep_scratch()
    assert not list((tmp_path / "scratch").iterdir())
