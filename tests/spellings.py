"""One table of comma-separated text, in the forms in which programs and people save it."""


def header_changed(text, change):
    header, _, rest = text.partition("\n")
    return f"{change(header)}\n{rest}"


FORMS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "quoted": lambda text: "".join('"' + line.replace(",", '", "') + '"\n' for line in text.splitlines()),
    "capitals": lambda text: header_changed(text, lambda h: h.replace("_", " ").replace(",", " , ").title()),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n,,\n \n"),
    "title": lambda text: "Export of user item data, March\nItem,,\n\n" + text,
    "no last newline": lambda text: text.rstrip(),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
}
