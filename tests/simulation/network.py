"""Simulated time, and requests that are lost, repeated, delayed and so reordered."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random

from asyncmr.master.scheduler.core import UnknownWorker

RETRY_SECONDS = 0.7
HOLD = object()
"""A handler's answer to a long-poll that has nothing to say yet."""


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events, self._order = [], count()

    def after(self, seconds, action, *arguments):
        heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heappop(self._events)
        action(*arguments)


class Call:
    """`ask(master)` gives the reply; `hear(reply)` takes it. The caller sends again unless `once`."""

    __slots__ = ("ask", "caller", "hear", "once")

    def __init__(self, caller, ask, hear, once=False):
        self.caller, self.ask, self.hear, self.once = caller, ask, hear, once


class Network:
    """`trouble` is the chance of each kind of mishap for each message."""

    def __init__(self, clock: Clock, random: Random, master, fired: Counter):
        self._clock, self._random, self._master, self._fired = clock, random.random, master, fired
        self.trouble = 0.0
        self._held = []

    def send(self, call):
        if not call.caller.alive:
            return
        if self._strikes("repeated request"):
            self._clock.after(8 * self._random(), self._arrive, Call(call.caller, call.ask, None, once=True))
        if self._strikes("lost request"):
            self._retry(call)
        else:
            self._clock.after(self._delay(), self._arrive, call)

    def answer_long_polls(self):
        held, self._held = self._held, []
        for call in held:
            self._serve(call)

    def break_connections(self):
        held, self._held = self._held, []
        for call in held:
            self._retry(call)

    def _arrive(self, call):
        if self._master.resumes_at > self._clock.now:
            left = self._master.resumes_at - self._clock.now
            self._clock.after(min(left, 1.0) + self._delay(), self._arrive, call)
        elif self._master.scheduler is None:
            self._retry(call)
        else:
            self._serve(call)

    def _serve(self, call):
        try:
            reply = call.ask(self._master)
        except UnknownWorker as error:
            reply = error
        if call.hear is None or not call.caller.alive:
            return
        if reply is HOLD:
            self._held.append(call)
        elif self._master.scheduler is None or self._strikes("lost reply"):
            self._retry(call)
        elif isinstance(reply, UnknownWorker):
            call.caller.later(self._delay(), call.caller.given_up)
        else:
            call.caller.later(self._delay(), call.hear, reply)

    def _retry(self, call):
        if not call.once:
            call.caller.later(RETRY_SECONDS, self.send, call)

    def _delay(self):
        return self._random() * (3.0 if self._strikes("delayed message") else 0.02)

    def _strikes(self, mishap):
        if self.trouble and self._random() < self.trouble:
            self._fired[mishap] += 1
            return True
        return False


class Process:
    """Something that can be paused or killed, which holds up or drops all that it was going to do."""

    def __init__(self, clock):
        self.clock, self.alive, self.resumes_at = clock, True, 0.0

    def later(self, seconds, action, *arguments):
        self.clock.after(seconds, self._act, action, arguments)

    def _act(self, action, arguments):
        if self.resumes_at > self.clock.now:
            self.clock.after(self.resumes_at - self.clock.now + 1e-6, self._act, action, arguments)
        elif self.alive:
            action(*arguments)
