"""Made-up secrets, and a search for them in all that a command leaves behind."""

import gzip
import string

ALPHABETS = (
    string.ascii_letters + string.digits,
    string.ascii_letters + string.digits + string.punctuation,
    string.ascii_letters + string.digits + "\\'\"äé€ ",
    "0123456789abcdef",
)


def made_up(random):
    return "".join(random.choices(random.choice(ALPHABETS), k=random.randint(20, 70))).strip()


def parts_in(text, secret, size=8):
    """Return each run of this many characters of a secret that the text has."""
    parts = (secret[start : start + size] for start in range(len(secret) - size + 1))
    return [part for part in parts if part in text]


def every_byte(*folders):
    """Return the contents of all the files, decompressed, as one text."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    contents = (
        gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files
    )
    return b"\n".join(contents).decode(errors="replace")
