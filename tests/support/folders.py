"""Filling folders, and seeing what they hold."""

STAMP = r"\d{8}T\d{6}Z(-\d+)?"


def contents(folder):
    """Every file below a folder, hidden ones too."""
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def put(folder, files):
    """Each file appears whole, by a rename."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(".staged")
        staged.write_bytes(content if isinstance(content, bytes) else content.encode())
        staged.rename(path)
