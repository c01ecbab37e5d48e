"""The one way that a study's results reach a file."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from hpo.errors import StoreError, UsageError
from hpo.storage.sqlite import FILE


def write(file: Path, content: str | bytes, study_folder: Path | None) -> Path:
    """Replaces the file in one step, so that a reader never meets half of it. A link is followed."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(file))
    if study_folder and target == (study_folder / FILE).resolve():
        raise UsageError(f"{file} is the study itself. Choose another file.")
    partial = target.parent / f"{target.name}.{secrets.token_hex(4)}.partial"
    try:
        if file.exists() and not file.is_file():  # a pipe or a device, such as /dev/stdout, must stay one
            file.write_bytes(data)
        else:
            partial.write_bytes(data)
            partial.replace(target)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise StoreError(f"Can't write {file}: {error.strerror}. The study itself is intact.") from None
    return file
