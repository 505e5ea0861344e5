"""Processes on one simulated machine: an event loop each, taking turns in an order that the seed decides."""

import asyncio
import heapq
from math import inf

MAX_SECONDS = 300


class Loop(asyncio.BaseEventLoop):
    """It has no sockets or threads, and runs only when the machine gives it a turn."""

    def __init__(self, machine):
        super().__init__()
        self._machine, self._selector = machine, self
        self.paused_until = 0.0

    def time(self):
        return self._machine.monotonic()

    def select(self, timeout):
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def run_in_executor(self, executor, function, *arguments):
        async def soon():
            return function(*arguments)

        return self.create_task(soon())

    def due(self):
        """When it next has something to do."""
        return max(self.paused_until, 0 if self._ready else self._scheduled[0].when() if self._scheduled else inf)

    def turn(self):
        self.stop()
        self.run_forever()


class Machine:
    def __init__(self, chance, wall_clock):
        self.chance, self.loops, self.current = chance, [], None
        self._elapsed, self._wall_clock = 0.0, wall_clock
        self._turns, self._alarms, self._made = 0, [], []

    def monotonic(self):
        return self._elapsed

    def now(self):
        return self._wall_clock + self._elapsed

    def jump(self, seconds):
        self._wall_clock += seconds

    def new_loop(self):
        self.loops.append(loop := Loop(self))
        self._made.append(loop)
        return loop

    def after_turns(self, turns, act):
        """Counting turns, not seconds, lets a fault fall between any two steps of a call."""
        heapq.heappush(self._alarms, (self._turns + turns, self.chance.random(), act))

    def run_until(self, task):
        give_up = self._elapsed + MAX_SECONDS
        while not task.done():
            due = [(loop.due(), loop) for loop in self.loops]
            self._elapsed = max(self._elapsed, min(when for when, _ in due))
            assert self._elapsed < give_up, "progress: a call never ended"
            self.current = self.chance.choice([loop for when, loop in due if when <= self._elapsed])
            self.current.turn()
            self._turns += 1
            while self._alarms and self._alarms[0][0] <= self._turns:
                heapq.heappop(self._alarms)[2]()
        return task.result()

    def close(self):
        """Unwinds whatever is left, in crashed processes too. The verdict has been given by now."""
        self._alarms.clear()
        for loop in self._made:
            self.loops = [loop]
            loop.set_exception_handler(lambda loop, context: None)
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                self.run_until(loop.create_task(asyncio.wait(tasks, timeout=1)))
        for loop in self._made:
            loop.close()
