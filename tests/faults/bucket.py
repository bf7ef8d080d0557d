"""An S3 server whose objects are also files, so that the checker can judge a bucket as it does any folder."""

from tests.support.odd_s3 import OddS3, error


class Bucket(OddS3):
    """Each change of an object is repeated below `root`, before its request is answered."""

    def __init__(self, home, *oddities):
        super().__init__(*oddities)
        # With one name, the triggers of two buckets would have the same paths.
        self.bucket = home.name.replace("_", "-")
        self.root = home / "files"
        self._staged = home / "staged"
        # While it is set, each copy fails after its status of 200, as AWS says that one can.
        self.fails_copies = False
        self.before = self._fail_if_copy

    def _fail_if_copy(self, request):
        if self.fails_copies and "x-amz-copy-source" in request.headers:
            return error(200, "AccessDenied")
        return None

    def put(self, path, content, headers=None, age=0):
        file = self.root / path
        with self._lock:
            super().put(path, content, headers, age)
            file.parent.mkdir(parents=True, exist_ok=True)
            self._staged.write_bytes(content)
            self._staged.rename(file)

    def remove(self, path):
        with self._lock:
            super().remove(path)
            (self.root / path).unlink(missing_ok=True)

    def swap(self, file, content):
        """Upload the object of this file, or delete it if `content` is None. Return its earlier content, or None."""
        key = str(file.relative_to(self.root))
        with self._lock:
            before = self.objects.get(key)
            if content is None:
                self.remove(key)
            else:
                self.put(key, content)
        return before.content if before else None
