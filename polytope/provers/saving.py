"""Save the certificate of a long search as it goes, so that a crash or a kill loses little."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from messagepassing import InputError, Model
from messagepassing.errors import notices
from messagepassing.formats import PathLike
from messagepassing.formats.files import is_added_to
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound
from polytope.proof.questions import Question
from polytope.proof.verdict import conclude
from polytope.provers import tuning
from polytope.provers.ledger import Ledger


def certificate_of(model: Model, question: Question, best: Bound) -> Certificate:
    return certify(model, conclude(model, question, best.interval), best)


@contextmanager
def saved_as_it_goes(
    path: PathLike | None, model: Model, question: Question, ledger: Ledger
) -> Iterator[None]:
    """Each save replaces the file in one step. A pipe or a device gets only the caller's last certificate."""
    if not path or is_added_to(path):
        yield
        return
    ended = threading.Event()

    def save() -> None:
        saved, seconds = None, 0.0
        while not ended.wait(max(tuning.LEAST_SECONDS_BETWEEN_SAVES, seconds / tuning.SAVING_SHARE)):
            began, best = time.thread_time(), ledger.best()
            assert best.step
            if best.step.premises == saved or ledger.budget.seconds_left < tuning.LEAST_SECONDS_BETWEEN_SAVES:
                continue
            try:
                certificate_of(model, question, best).write(path)
            except (InputError, OSError) as error:
                notices.warning("%s; the search goes on", error)
            saved, seconds = best.step.premises, time.thread_time() - began

    saver = threading.Thread(target=save, daemon=True)
    saver.start()
    try:
        yield
    finally:
        ended.set()
        saver.join()  # or an older certificate could replace the last
