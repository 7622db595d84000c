from pathlib import Path


def prepare(request):
    Path("secret.txt").write_text("example-key-123\n")
