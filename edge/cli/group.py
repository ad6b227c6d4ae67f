"""The root command group of `edge` and `train`, which finds subcommands and turns exceptions into messages."""

import importlib
import pkgutil
import sqlite3
from typing import Any

import click

from edge.system.errors import UserError
from edge.system.process import configure_process
from edge.system.text import escape_unprintable


class LazyCommandGroup(click.Group):
    """A group whose subcommand NAME is the attribute NAME of the module `package`.NAME, imported on first use."""

    def __init__(self, package: str, **group_options: Any) -> None:
        super().__init__(**group_options)
        self.package = package

    def list_commands(self, context: click.Context) -> list[str]:
        """Return the sorted names of the subcommands, without importing them."""
        modules = pkgutil.iter_modules(importlib.import_module(self.package).__path__)
        return sorted(module.name for module in modules if _is_command_module(module.name))

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        """Import and return the subcommand `name`, or return None if there is none."""
        if name not in self.list_commands(context):
            return None
        configure_process()  # before the command's module loads NumPy
        return getattr(importlib.import_module(f"{self.package}.{name}"), name)

    def invoke(self, context: click.Context) -> Any:
        """Run the subcommand of `context`.

        Raises:
            click.ClickException: In place of a UserError, an OSError or a database error. Click prints its message
                and exits with status 1.
        """
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # Click exits quietly when the reader of the output has gone
        except UserError as error:
            raise click.ClickException(error.message) from None
        except OSError as error:
            raise click.ClickException(_describe_os_error(error)) from None
        except Exception as error:
            if not _is_database_error(error):
                raise
            from edge.storage.database import describe_error

            raise click.ClickException(f"The database failed: {describe_error(error)}. Run `edge doctor`.") from None


def _is_command_module(module_name: str) -> bool:
    return module_name not in ("group", "options") and not module_name.endswith("_options")


def _describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    if not error.filename:
        return cause
    return f"{escape_unprintable(str(error.filename))}: {cause}"


def _is_database_error(error: Exception) -> bool:
    # SQLAlchemy's errors are recognized by their module, so that it need not be imported here.
    return isinstance(error, sqlite3.Error) or type(error).__module__.startswith("sqlalchemy")
