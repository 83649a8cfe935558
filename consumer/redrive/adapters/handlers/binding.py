"""Builds the handlers that a config describes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redrive.adapters.formats import Codec, Formats
from redrive.adapters.handlers.file import FileHandler
from redrive.adapters.handlers.handler import BatchHandler, Context, Handler
from redrive.adapters.handlers.loading import load
from redrive.adapters.handlers.signature import is_async, schema_of
from redrive.config.handlers import ErrorSettings, HandlerSettings, Target
from redrive.config.model import Config, handlers_of, key_of, path_in, setting_error
from redrive.core.classify.classifier import Classifier
from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.errors import Category
from redrive.core.model.hooks import Hooks
from redrive.core.model.plan import fallback_name
from redrive.core.util.exceptions import discard_unrun

_HTTP_TIMEOUT = 20.0


@dataclass
class BoundHandlers:
    """The loaded code of a service: its handlers and codecs by name, and the `dlq.save_if` function."""

    formats: Formats
    save_if: Callable[..., Any] | None
    handlers: dict[str, Handler] = field(default_factory=dict)
    codecs: dict[str, Codec] = field(default_factory=dict)

    @property
    def hooks(self) -> Hooks:
        """The codecs and `save_if`, in the form that the engine takes."""
        return Hooks(self.codecs, self.save_if)


def bind(config: Config, context: Context) -> BoundHandlers:
    """Load every handler and fallback in the config, each with its codec, classifier and timeout.

    Raises ConfigError if there is no handler, or one cannot be loaded or has an unsuitable signature.
    """
    if not handlers_of(config):
        raise setting_error(config, "handler", "is required. Add handler: module:function.")
    # Paths are resolved before any import, because the user's module may change the working directory.
    directory = Path.cwd()
    handlers = {name: _with_absolute_schema(config, each) for name, each in handlers_of(config).items()}
    save_if = load(config, "dlq.save_if", config.dlq.save_if)
    bound = BoundHandlers(Formats(config), None if save_if is None else _checked_save_if(save_if))
    for name, settings in handlers.items():
        for depth, target in enumerate(settings.chain()):
            key = key_of(config, name) + ".fallback" * depth
            batched = settings.batch is not None and not depth
            function = _load_function(config, key, target, settings, context, directory)
            codec = _build_codec(
                config, key, bound.formats, settings, function if target.call else None, batched
            )
            bound.codecs.setdefault(name, codec)
            bound.handlers[fallback_name(name, depth)] = (BatchHandler if batched else Handler)(
                function,
                is_async(function),
                codec.decode,
                _build_classifier(config, settings.errors),
                _timeout(target, settings),
                context,
            )
    return bound


def _with_absolute_schema(config: Config, settings: HandlerSettings) -> HandlerSettings:
    if not settings.schema_file:
        return settings
    return settings.model_copy(update={"schema_file": str(path_in(config, settings.schema_file).absolute())})


def _checked_save_if(save_if: Callable[[DeadLetter], object]) -> Callable[[DeadLetter], bool | None]:
    """Wrap `dlq.save_if`, so that it raises when its answer is unclear. The record is then saved."""

    def ask(letter: DeadLetter) -> bool | None:
        answer = save_if(letter)
        if answer is None:
            return None
        if discard_unrun(answer) or not (issubclass(type(answer), int) or answer):
            raise TypeError("dlq.save_if must return True, False or None.")
        return bool(answer)

    return ask


def _load_function(
    config: Config, key: str, target: Target, settings: HandlerSettings, context: Context, directory: Path
) -> Any:
    if target.file:
        return FileHandler(directory / target.file)
    if target.url:
        from redrive.adapters.handlers.http import HttpHandler  # Importing aiohttp is slow.

        handler = HttpHandler(target.url, target.headers, settings.format)
        context.closers.append(handler.close)
        return handler
    return load(config, key, target.call)


def _build_codec(
    config: Config, key: str, formats: Formats, settings: HandlerSettings, function: Any, batched: bool
) -> Codec:
    try:
        schema = schema_of(function, batched=batched) if function is not None else Any
    except TypeError as error:
        raise setting_error(config, key, str(error)) from None
    try:
        return formats.codec(settings, schema)
    except (TypeError, NameError) as error:
        text = f"{settings.format} cannot be read as {schema} ({error}). Change the format or the annotation."
        raise setting_error(config, "format", text) from None


def _timeout(target: Target, settings: HandlerSettings) -> float:
    """Return the target's timeout, or else the handler's. If neither is set, a URL gets a shorter default."""
    given = [each.timeout for each in (target, settings) if "timeout" in each.model_fields_set]
    return given[0] if given else _HTTP_TIMEOUT if target.url else settings.timeout


def _build_classifier(config: Config, errors: ErrorSettings) -> Classifier:
    listed: dict[type, Category] = {}
    for category in (Category.TRANSIENT, Category.BUSINESS, Category.POISON):
        for index, name in enumerate(getattr(errors, category)):
            key = f"errors.{category}[{index}]"
            cls = load(config, key, name)
            if not (isinstance(cls, type) and issubclass(cls, BaseException)):
                raise setting_error(config, key, f'"{name}" is not an exception class. Name one.')
            if listed.setdefault(cls, category) is not category:
                raise setting_error(
                    config, key, f'"{name}" is listed as {listed[cls]} too. Keep one of the two.'
                )
    hook = load(config, "errors.classify", errors.classify)
    return Classifier(listed, Category(errors.default), hook, errors.details)
