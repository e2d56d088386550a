"""Hosted and compatible models, through Pydantic AI's direct API."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import httpx2
from pydantic_ai import models
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from counterfoil.core.conversation import ModelRefused, ModelUnavailable, Prompt, Reply, ToolSpec
from counterfoil.core.errors import SetupError
from counterfoil.core.values import storable
from counterfoil.models import attachments, found_tools, request_cache, schemas
from counterfoil.models.faults import brief, fault_from
from counterfoil.models.messages import opening, reply_from, turns
from counterfoil.models.tokens import with_tokens

_FORMATS = {
    "anthropic": request_cache.Format("messages"),
    "google": request_cache.Format("contents"),
    "openai": request_cache.Format("input"),
    "openai-chat": request_cache.Format("messages", pads_thinking=True),
    "openai-responses": request_cache.Format("input"),
}
# Settings known not to change how an earlier turn is converted. With any other, all are converted each time.
_CACHEABLE = {
    *("cache", "extra_headers", "frequency_penalty", "max_tokens", "parallel_tool_calls", "presence_penalty"),
    *("seed", "service_tier", "stop_sequences", "temperature", "thinking", "top_k", "top_p"),
    *("anthropic_effort", "anthropic_thinking", "google_thinking_config", "openai_reasoning_effort"),
    *("openai_prompt_cache_diagnostics", "openai_store"),
}
# For a catalog that was sent before, so that `tool_choice` is set as usual.
_STAND_IN = [ToolDefinition(name="catalog", strict=False)]
_NAME_ADVICE = "Write PROVIDER:NAME, such as anthropic:NAME or openai-chat:NAME."


@dataclass
class _Catalog:
    definitions: list[ToolDefinition]
    sent: bytes | None = None


class ProviderModel:
    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name = name
        self._provider, _, model = name.partition(":")
        if not model.strip():
            raise SetupError(f"Model {name}: {_NAME_ADVICE}")
        self._settings = _defaults(self._provider, settings) | dict(settings)
        self._timeout = self._settings.pop("timeout")
        if not isinstance(self._timeout, int | float) or self._timeout <= 0:
            raise SetupError(f'Model {name}: the setting "timeout" must be a number of seconds above 0.')
        self._settings.pop("max_retries", None)
        kinds = self._settings.pop("files", None)
        if kinds is not None and not (isinstance(kinds, list | tuple) and {"pdf", "image"}.issuperset(kinds)):
            raise SetupError(
                f'Model {name}: the setting "files" must be ["pdf", "image"], one of them or [].'
            )
        load_tools = self._settings.pop("load_tools", True)
        if not isinstance(load_tools, bool):
            raise SetupError(f'Model {name}: the setting "load_tools" must be True or False.')
        self._format = _FORMATS.get(self._provider) if _CACHEABLE.issuperset(self._settings) else None
        self._http: httpx2.AsyncClient | None = None
        self._model = self._connect()
        self._file_kinds = attachments.kinds_taken(self._model.profile) if kinds is None else set(kinds)
        self._catalog = lru_cache(maxsize=64)(self._new_catalog)  # roles give an agent several catalogs
        self._definition = lru_cache(maxsize=4096)(self._new_definition)
        self._loads_tools = load_tools and found_tools.can_load(self._model)
        self._unpriced: set[str | None] = set()

    def _connect(self) -> models.Model:
        try:
            if self._provider not in _FORMATS:
                self._settings |= {"max_retries": 0, "timeout": self._timeout}
                return models.infer_model(self.name)
            self._http = request_cache.CompletingClient(timeout=httpx2.Timeout(self._timeout, connect=10))
            provider = cast(Any, infer_provider_class(self._provider))(http_client=self._http)
            if self._provider != "google":  # whose client does not retry
                provider.client.max_retries = 0  # as a setting, this copies the client for each request
            return models.infer_model(self.name, lambda _: provider)
        except Exception as error:
            raise SetupError(f"Model {self.name}: {_setup_advice(error)}") from None

    @property
    def context_window(self) -> int | None:
        return self._model.context_window

    async def ask(self, prompt: Prompt) -> Reply:
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._request(prompt)
        except TimeoutError:
            fault: Exception = ModelUnavailable(f"{self.name} did not answer within {self._timeout:g} s.")
        except Exception as error:
            fault = fault_from(error, self.name, self._secrets(), with_files=bool(prompt.contents))
        else:
            return self._reply(response, prompt)
        raise fault  # out here it has no __context__, which could carry a key into logs and history

    async def _request(self, prompt: Prompt) -> ModelResponse:
        catalog = self._catalog(tuple(prompt.tools))
        if self._loads_tools and prompt.found is not None:
            found = dict.fromkeys(tool for search in prompt.found.values() for tool in search.tools)
            parameters = found_tools.parameters(catalog.definitions, list(map(self._definition, found)))
            messages = self._messages(prompt)
            found_tools.load(self._model, prompt, messages)
            return await self._send(prompt, messages, parameters)
        parameters = models.ModelRequestParameters(function_tools=catalog.definitions)
        if prompt.files or not (self._format and prompt.tools):  # the cache would keep the files in memory
            return await self._send(prompt, self._messages(prompt), parameters)
        if catalog.sent:
            parameters.function_tools = _STAND_IN
        short = request_cache.Request(prompt, self.name, self._format, catalog.sent)
        token = request_cache.current.set(short)
        try:
            response = await self._send(prompt, short.messages, parameters)
        finally:
            request_cache.current.reset(token)
        short.remember()
        catalog.sent = short.tools
        return response

    def _messages(self, prompt: Prompt) -> list[ModelMessage]:
        files = attachments.contents_for(prompt, self._file_kinds)
        return [opening(prompt, files), *turns(prompt, self.name, 0, set(), files)]

    async def _send(
        self, prompt: Prompt, messages: list[ModelMessage], parameters: models.ModelRequestParameters
    ) -> ModelResponse:
        instructions = [InstructionPart(storable(prompt.instructions))] if prompt.instructions.strip() else []
        return await model_request(
            self._model,
            messages,
            model_settings=cast(ModelSettings, self._settings),
            model_request_parameters=replace(parameters, instruction_parts=instructions),
            instrument=False,  # its spans would hold arguments and results
        )

    def _reply(self, response: ModelResponse, prompt: Prompt) -> Reply:
        details = response.provider_details or {}
        if response.finish_reason in ("content_filter", "error"):
            reason = brief(str(details.get("refusal") or details.get("finish_reason") or "no reason given"))
            if response.finish_reason == "error":
                raise ModelUnavailable(f"{self.name} failed while it wrote its reply: {reason}")
            raise ModelRefused(f"{self.name} declined to answer: {reason}")
        reply = reply_from(response, self.name)
        reply.cost = self._cost(response)
        return with_tokens(reply, prompt)

    def _cost(self, response: ModelResponse) -> float | None:
        if response.model_name in self._unpriced:  # a failed look-up searches every price list
            return None
        try:
            return float(response.cost().total_price)
        except LookupError:
            self._unpriced.add(response.model_name)
        except ValueError:  # this reply came without usage
            pass
        return None

    def _new_catalog(self, tools: tuple[ToolSpec, ...]) -> _Catalog:
        return _Catalog(list(map(self._definition, tools)))

    def _new_definition(self, tool: ToolSpec) -> ToolDefinition:
        tool = schemas.adapted(tool, self._provider)
        # Strict mode rewrites schemas and refuses many. The gate checks arguments anyway.
        return ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=tool.schema, strict=False
        )

    def schema_problems(self, tools: Sequence[ToolSpec]) -> list[str]:
        openai_chat = self._provider == "openai-chat" and "//api.openai.com/" in (self._model.base_url or "")
        most_tools = 128 if openai_chat or self._provider == "azure" else {"google": 512}.get(self._provider)
        adapted = [schemas.adapted(tool, self._provider) for tool in tools]
        found = list(schemas.problems(adapted, self._provider, most_tools))
        for definition in self._catalog(tuple(tools)).definitions:
            try:
                self._model.customize_request_parameters(
                    models.ModelRequestParameters(function_tools=[definition])
                )
            except UserError as error:
                found.append(brief(error.message))
        return [f"Model {self.name}: {problem}" for problem in found]

    def _secrets(self) -> list[str]:
        key = getattr(getattr(self._model, "client", None), "api_key", None)
        headers = self._settings.get("extra_headers", {}).values()
        return [str(key or ""), *(word for value in headers for word in str(value).split()[-1:])]

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()
        else:
            async with self._model:  # it closes its own client on the way out
                pass


def _defaults(provider: str, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {"cache": True, "timeout": 600}
    if provider == "anthropic" and not any("thinking" in key for key in given):
        defaults["max_tokens"] = 16_384  # else it is the model's largest reply, which has to be streamed
    if provider in ("openai", "openai-responses"):
        defaults["openai_prompt_cache_diagnostics"] = False  # nothing here reads them
    return defaults


def _setup_advice(error: Exception) -> str:
    text = str(error)
    if isinstance(error, ImportError) and (extra := re.search(r"pydantic-ai-slim\[([\w-]+)\]", text)):
        package = "counterfoil[google]" if extra[1] == "google" else extra[0]
        return f'its provider is not installed. Run: pip install "{package}"'
    if variable := re.search(r"[Ss]et the `(\w+)`.* environment variable", text):
        return f"{variable[1]} is not set. Set it where the worker runs."
    if text.startswith("Unknown model"):
        guess = "".join(text.partition(" Did you mean")[1:])
        return f"unknown provider. {_NAME_ADVICE}{guess}"
    return brief(text)
