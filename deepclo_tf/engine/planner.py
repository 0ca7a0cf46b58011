"""The queue of lessons between a curriculum, the input pipeline and the training loop."""

import collections
import threading

from deepclo_tf.engine.curriculum import Combination, Lesson, Request, State


class Planner:
    """Plans each lesson once, serves it to the pipeline, and retires it when it is trained.

    Without prefetching the queue holds one lesson, planned just before its step. With it, the
    training thread plans as far ahead as the pipeline has been seen to read.
    """

    def __init__(self, curricula: list[Combination], batch_size: int) -> None:
        self.curricula, self._batch_size = curricula, batch_size
        self.turn = 0
        self.step = 0
        self.retired = 0
        self.served = 0
        self._queue: collections.deque[Lesson] = collections.deque()
        self._depth = 1
        self._lock = threading.RLock()
        self._bookmark: State | None = None

    def serve(self) -> tuple[int, Lesson]:
        """Return the pipeline's next lesson, with a serial number that no other has."""
        with self._lock:
            if self.served == len(self._queue):
                self._plan(can_ask_model=False)
            self.served += 1
            return self.retired + self.served - 1, self._queue[self.served - 1]

    def serve_again(self) -> None:
        """Start a new iterator at the first lesson not yet trained."""
        with self._lock:
            self.served = 0

    def preview(self, position: int) -> tuple[int, Lesson]:
        """Serve a lesson outside `fit`. The next iterator or `fit` starts where this one did."""
        if position == 0:
            self.forget_preview()
        self._bookmark = self._bookmark or self.get_state()
        served = self.serve()
        self.retire()
        return served

    def forget_preview(self) -> None:
        if self._bookmark is not None:
            self.set_state(self._bookmark)

    def upcoming(self) -> Lesson:
        """Return the next step's lesson. Call it from the training thread."""
        with self._lock:
            self._depth = max(self._depth, self.served + 1)
            while len(self._queue) < self._depth:
                self._plan(can_ask_model=True)
            return self._queue[0]

    def retire(self) -> None:
        with self._lock:
            self._queue.popleft()
            self.served -= 1
            self.retired += 1
            self.step += 1

    def switch_to(self, turn: int) -> None:
        self.forget_preview()
        with self._lock:
            while turn != self.turn and len(self._queue) > self.served:
                self._queue.pop()
            self.turn = turn

    def _plan(self, *, can_ask_model: bool) -> None:
        request = Request(self.step + len(self._queue), self._batch_size, can_ask_model)
        self._queue.append(self.curricula[self.turn].plan(request))

    def get_state(self) -> State:
        with self._lock:
            return {
                "turn": self.turn,
                "step": self.step,
                "retired": self.retired,
                "queue": [lesson._asdict() for lesson in self._queue],
                "curricula": [curriculum._get_state() for curriculum in self.curricula],
            }

    def set_state(self, state: State) -> None:
        with self._lock:
            self.turn, self.step, self.retired = state["turn"], state["step"], state["retired"]
            self._queue = collections.deque(Lesson(**lesson) for lesson in state["queue"])
            self.served, self._depth, self._bookmark = 0, 1, None
            for curriculum, saved in zip(self.curricula, state["curricula"], strict=True):
                curriculum._set_state(saved)
