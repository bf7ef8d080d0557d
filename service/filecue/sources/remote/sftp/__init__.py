"""SFTP, through asyncssh."""
