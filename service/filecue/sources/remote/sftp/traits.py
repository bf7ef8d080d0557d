"""What has been learnt of a server that differs from OpenSSH, and what filecue does about it."""

from enum import Enum


class Trait(Enum):
    NO_TYPE = "states no types, so a name that can't be listed counts as a file"
    NO_SIZE = "states no sizes, so changes show by their times; min_size lets every file pass"
    NO_MTIME = (
        "states no times, so changes show by their sizes; max_age lets every file pass, and a download that is cut "
        "starts again"
    )
    NO_SIZE_OR_MTIME = (
        "states neither sizes nor times, so an unfinished upload shows only at its disposal, by the hash of its "
        "download; set download_to, and have senders upload under a temporary name"
    )
    POOR_LISTING = "lists files with other attributes than it states for each, so each file is asked about in each pass"
    POOR_STAT = "states less of a file than its listings do, so a look at a file lists its folder"
    VAGUE_ABSENCE = "doesn't say that a file is missing, so a listing confirms each absence"
    NO_LSTAT = "doesn't know LSTAT, so STAT is used"
    NO_FOLDER_STAT = "says that a folder is missing although it lists it, so a listing confirms each absence"
    NO_FSTAT = "doesn't describe an open file, so a download is checked by the file's path"
    SMALL_SIZES = "sends more bytes than it states, so files are read to their real ends"
    READ_ONCE = "has let a file vanish as it was read, which counts as read"
    NO_SEEK = "sends a file only from its start, so a download that is cut starts again"
    NO_READ_AHEAD = "loses its place in a file when reads are sent ahead, so they are sent one at a time"
    ONE_REQUEST = "can't take two requests at once, so they are sent one at a time"
    FEW_HANDLES = "has refused to open more files at once, so they wait for their turn"
    RENAME_TOUCHES = "gives a renamed file a new time, so the time is checked before a rename and the size after it"
    NO_RENAME = "has refused a rename, so such a file is checked and deleted in its place, after a copy if it is moved"
    NO_RENAME_TO_TARGET = "has refused a rename into a target, so such a file is copied there and read back"
