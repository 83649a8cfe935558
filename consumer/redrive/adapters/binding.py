"""Builds the handlers that a config describes."""

from redrive.adapters.code import load
from redrive.adapters.formats import decoder
from redrive.adapters.handler import Context, Handler
from redrive.adapters.signature import is_async, schema_of
from redrive.config.handlers import ErrorSettings
from redrive.config.model import Config, fault_in
from redrive.core.classifier import Classifier
from redrive.core.errors import Category
from redrive.core.payloads import Payloads


def bind(config: Config, context: Context) -> dict[str, Handler]:
    if config.handler is None:
        raise fault_in(config, "handler", "is required. Add handler: module:function.")
    function = load(config, "handler", config.handler)
    try:
        schema = schema_of(function)
    except TypeError as error:
        raise fault_in(config, "handler", str(error)) from None
    try:
        decode = decoder(config.format, schema)
    except (TypeError, NameError) as error:
        text = f"{config.format} cannot be read as {schema} ({error}). Change the format or the annotation."
        raise fault_in(config, "format", text) from None
    classifier = _classifier(config, config.errors)
    return {"default": Handler(function, is_async(function), decode, classifier, config.timeout, context)}


def payloads_of(config: Config) -> Payloads:
    return {"default": decoder(config.format)}


def _classifier(config: Config, errors: ErrorSettings) -> Classifier:
    listed: dict[type, Category] = {}
    for category in (Category.TRANSIENT, Category.BUSINESS, Category.POISON):
        for index, name in enumerate(getattr(errors, category)):
            key = f"errors.{category}[{index}]"
            cls = load(config, key, name)
            if not (isinstance(cls, type) and issubclass(cls, BaseException)):
                raise fault_in(config, key, f'"{name}" is not an exception class. Name one.')
            if listed.setdefault(cls, category) is not category:
                raise fault_in(config, key, f'"{name}" is listed as {listed[cls]} too. Keep one of the two.')
    hook = load(config, "errors.classify", errors.classify)
    return Classifier(listed, Category(errors.default), hook, errors.details)
