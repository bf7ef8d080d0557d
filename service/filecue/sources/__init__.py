"""Places that hold files. Only this package touches watched files; `protocol` says what a backend provides."""
