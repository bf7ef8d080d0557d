"""`download_to`: the local copies of a remote source's files, from their transfer until their run has succeeded."""
