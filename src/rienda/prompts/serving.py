"""Renders the prompt file that a request names, and keeps up with edits."""

import asyncio
from collections.abc import Awaitable
from typing import TYPE_CHECKING
from urllib.parse import quote

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Refusal, bad_request
from rienda.prompts.folder import Folder
from rienda.services import Services
from rienda.wire import prompted

if TYPE_CHECKING:
    from rienda.prompts.library import Library
    from rienda.prompts.prompt import Prompt

WATCH_EVERY_S = 0.5


class Serving:
    """The files are read at start, but parsed only once one is asked for or edited, since Jinja is slow to import."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._folder = Folder(services.policy)
        self._at_start = self._folder.sources
        self._library: Library | None = None
        self._looking, self._looks = asyncio.Lock(), 0
        self._watching = False
        if self._at_start:
            self._watch()

    def __call__(self, call: ModelCall, proceed: Proceed) -> Awaitable[Answer]:
        return self._rendered(call, proceed) if "prompt" in call.request.fields else proceed(call)

    async def _rendered(self, call: ModelCall, proceed: Proceed) -> Answer:
        if named := prompted.reference(call.request):
            await self._render(call, named)
        if not call.request.model:
            raise bad_request("The request names no `model`, and no prompt file that has one.")
        return await proceed(call)

    async def _render(self, call: ModelCall, named: prompted.Reference) -> None:
        request, services = call.request, self._services
        if where := prompted.own_system_message(request):
            message = f"A request that names a prompt can't add a system message of its own, and this one has {where}."
            raise Refusal(400, "prompt_system_message", message)
        prompt = await self._prompt(named.id, None if named.version is None else str(named.version))
        messages, file = prompt.render(named.variables or {}), prompt.file

        call.unrendered = request.copy()
        request.model = request.model or file.model or ""
        prompted.put_first(request, messages)
        if request.model:
            listed = services.policy.models.get(request.model)
            model = listed.route.strong if listed and listed.route else request.model
            target = await services.catalog.target(model, request.wire, call.caller)
            temperature = file.temperature if prompted.takes_temperature(target.name, call.caller.headers) else None
            prompted.fill_settings(request, temperature, file.max_tokens, target.limit_field)
        call.history = services.engine.history(request, call.caller.key)
        call.details["prompt"] = {"name": prompt.name, "version": prompt.version, "hash": prompt.hash}
        call.outlet.headers["x-rienda-prompt"] = quote(prompt.label, "@/")
        if self._library and self._library.faults and self._library.fault_of(prompt.name):
            call.details["prompt_fault"] = True

    async def _prompt(self, name: str, version: str | None) -> "Prompt":
        if self._library and (prompt := self._library.find(name, version)):
            return prompt
        self._watch()
        await self._look(wanted=True)  # it may have been saved a moment ago
        assert self._library
        return self._library.get(name, version)

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._services.every(WATCH_EVERY_S, self._look)

    async def _look(self, wanted: bool = False) -> None:
        asked_at = self._looks
        async with self._looking:
            if not self._library or self._looks == asked_at:  # those who waited together share one look
                self._looks += 1
                await asyncio.to_thread(self._refresh, wanted)

    def _refresh(self, wanted: bool) -> None:
        if not self._library:
            if not self._folder.scan() and not wanted:
                return
            from rienda.prompts.library import Library

            # What was there at start comes first: it is the last good version, if the first edit is broken.
            self._library = Library(self._folder, self._at_start)
        self._library.refresh()
        self._library.report_faults()
