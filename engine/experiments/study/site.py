"""`study serve`: the raters' pages. An address holds only a rater's token, numbers and letters."""

import contextlib
import hmac
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from engine.experiments.study.state import Form, Study
from events.errors import BadInput
from events.log.writer import Writer, open_writer
from events.study import (
    DraftSaved,
    ExpectationStated,
    ItemChosen,
    RankingSubmitted,
    RaterEvent,
    RaterInvited,
    Work,
)
from projections.snapshot import checked_blob
from projections.views import VIEWS
from projections.web.routes import (
    NotFound,
    Request,
    Response,
    Site,
    image_type,
    redirect,
    untrusted_file,
    url,
)
from projections.web.server import listening

LETTERS = "ABCDEF"
LONGEST_ANSWER = 10_000


class Seat(NamedTuple):
    """One rater at one item."""

    rater: RaterInvited
    number: str  # from 1, in the rater's order
    item: ItemChosen
    candidates: dict[str, int]  # by letter

    @property
    def form(self) -> Form:
        return self.rater.rater, self.item.item

    @property
    def address(self) -> str:
        return url("r", self.rater.token, self.number)

    def work(self, letter: str) -> Work:
        if letter not in self.candidates:
            raise NotFound("There is no such rollout.")
        return self.item.candidates[self.candidates[letter]].work


class Pages:
    def __init__(self, study: Study, writer: Writer) -> None:
        self._study, self._writer, self._answering = study, writer, threading.Lock()
        self.site = site = Site(Path(__file__).parent)
        site.templates.globals["longest"] = LONGEST_ANSWER
        site.get(
            "/", lambda _: site.page("error.html", 404, message="Open the private link that you were sent.")
        )
        site.get("/r/{token}", self._home)
        item = "/r/{token}/{number}"
        site.get(item, self._item)
        site.post(item, self._answer)
        site.post(f"{item}/draft", self._draft)
        site.get(f"{item}/task/{{name}}", self._task_file)
        site.get(f"{item}/{{letter}}/{{part}}", self._work)

    def _rater(self, token: str) -> RaterInvited:
        for rater in self._study.raters:
            if hmac.compare_digest(rater.token.encode(), token.encode()):
                return rater
        raise NotFound("This is no rater's link. Check that you have all of it.")

    def _seats(self, rater: RaterInvited) -> dict[str, Seat]:
        return {
            str(at): Seat(
                rater, str(at), self._study.items[one.item], dict(zip(LETTERS, one.candidates, strict=False))
            )
            for at, one in enumerate(rater.showings, 1)
        }

    def _seat(self, token: str, number: str) -> Seat:
        if not (seat := self._seats(self._rater(token)).get(number)):
            raise NotFound("There is no such ranking.")
        return seat

    def _home(self, request: Request, token: str) -> Response:
        seats, study = list(self._seats(self._rater(token)).values()), self._study
        done = [seat.number for seat in seats if seat.form in study.rankings]
        begun = [seat.number for seat in seats if study.drafts.get(seat.form)]
        return self.site.page("home.html", token=token, seats=seats, done=done, begun=begun)

    def _item(self, request: Request, token: str, number: str) -> Response:
        return self._form(self._seat(token, number))

    def _form(self, seat: Seat, problem: str = "") -> Response:
        draft = self._study.drafts.get(seat.form, {})
        expectation = self._study.expectations.get(seat.form)
        works = {letter: seat.work(letter) for letter in seat.candidates if expectation}
        order = draft.get("order", "")
        return self.site.page(
            "item.html",
            400 if problem else 200,
            token=seat.rater.token,
            seat=seat,
            problem=problem,
            draft=draft,
            expectation=expectation,
            done=seat.form in self._study.rankings,
            works={letter: (work.plot, self._text(work.writeup)) for letter, work in works.items()},
            order=order if sorted(order) == list(works) else "".join(works),
        )

    def _draft(self, request: Request, token: str, number: str) -> Response:
        with self._answering:
            self._keep(self._seat(token, number), request)
        return Response(status=204)

    def _keep(self, seat: Seat, request: Request) -> dict[str, str]:
        """Log what is new in the form's open fields, and return them."""
        study = self._study
        names = (
            ["order", "overall", *seat.candidates] if seat.form in study.expectations else ["shows", "plan"]
        )
        sent = {name: request.form[name].replace("\r\n", "\n") for name in names if name in request.form}
        if any(len(text) > LONGEST_ANSWER for text in sent.values()):
            raise BadInput(f"An answer may have {LONGEST_ANSWER:,} characters. Go back and shorten it.")
        old = study.drafts.get(seat.form, {})
        changed = {name: text for name, text in sent.items() if text != old.get(name, "")}
        if changed and seat.form not in study.rankings:
            self._record(DraftSaved(rater=seat.rater.rater, item=seat.item.item, fields=changed))
        return {name: sent.get(name, "").strip() for name in names}

    def _answer(self, request: Request, token: str, number: str) -> Response:
        """An answer is final, so a form that is sent again changes nothing."""
        seat = self._seat(token, number)
        ids: dict[str, Any] = {"rater": seat.rater.rater, "item": seat.item.item}
        with self._answering:
            ranks = seat.form in self._study.expectations
            if seat.form in self._study.rankings or ranks != ("order" in request.form):
                return redirect(seat.address)
            fields = self._keep(seat, request)
            if not all(fields.values()):
                return self._form(seat, "Please answer every question. What you wrote is saved.")
            if not ranks:
                self._record(ExpectationStated(**ids, shows=fields["shows"], plan=fields["plan"]))
                return redirect(seat.address)
            if sorted(fields["order"]) != list(seat.candidates):
                return self._form(seat, "The ranking must hold each rollout once.")
            ranking = tuple(seat.candidates[letter] for letter in fields["order"])
            reasons = tuple(
                fields[letter] for letter in sorted(seat.candidates, key=seat.candidates.__getitem__)
            )
            self._record(RankingSubmitted(**ids, ranking=ranking, reasons=reasons, overall=fields["overall"]))
        return redirect(url("r", token))

    def _record(self, event: RaterEvent) -> None:
        self._writer.append(event)
        self._study.apply(event)

    def _task_file(self, request: Request, token: str, number: str, name: str) -> Response:
        item = self._seat(token, number).item
        if not (digest := {"paper.pdf": item.pdf, "gold.png": item.gold}.get(name)):
            raise NotFound("There is no such file.")
        return untrusted_file(checked_blob(self._writer.blobs, digest), name)

    def _work(self, request: Request, token: str, number: str, letter: str, part: str) -> Response:
        seat = self._seat(token, number)
        if seat.form not in self._study.expectations:
            raise NotFound("The rollouts are shown once you have answered the first two questions.")
        work, name = seat.work(letter), request.query.get("name", "")
        parts = {"plot.png": work.plot, "trace": work.trace, "repository": work.history}
        if not (digest := work.files.get(name) if part == "file" else parts.get(part)):
            raise NotFound("There is no such file.")
        if image_type(data := checked_blob(self._writer.blobs, digest)):
            return untrusted_file(data, "plot.png")
        text = data.decode().strip()
        return self.site.page(
            "work.html", token=token, seat=seat, letter=letter, part=part, name=name, text=text
        )

    def _text(self, digest: str) -> str:
        return checked_blob(self._writer.blobs, digest).decode()


@contextlib.contextmanager
def open_study(folder: Path, port: int, public_url: str | None = None) -> Iterator[dict[str, str]]:
    """Serve the study, and give each rater's link."""
    Study(folder)  # what is no study must not get a writer
    with open_writer(folder, VIEWS) as writer:
        study = Study(folder)
        with listening(Pages(study, writer).site, port, public_url) as address:
            yield {
                one.rater: (public_url or address).rstrip("/") + url("r", one.token) for one in study.raters
            }


def serve_study(folder: Path, port: int, public_url: str | None = None) -> None:
    with open_study(folder, port, public_url) as links, contextlib.suppress(KeyboardInterrupt):
        print("\n".join(f"{rater}  {link}" for rater, link in links.items()), flush=True)
        print(
            "Send each rater their own link. Ctrl-C stops the server, and the links stay valid.",
            file=sys.stderr,
        )
        threading.Event().wait()
