/** One text file, as editors and systems save it. */
export function asPeopleSaveIt(text: string): [string, Buffer][] {
  const crlf = text.replaceAll("\n", "\r\n");
  return [
    ["a BOM", Buffer.from(`\ufeff${text}`)],
    ["CRLF", Buffer.from(crlf)],
    ["trailing spaces", Buffer.from(text.replaceAll("\n", " \t \n"))],
    ["blank lines", Buffer.from(`\n\n${text.replaceAll("\n", "\n\n  \n")}`)],
    ["no final newline", Buffer.from(text.trimEnd())],
    ["UTF-16", Buffer.from(`\ufeff${crlf}`, "utf16le")],
    ["all of Windows' habits", Buffer.from(`\ufeff\r\n${text.replaceAll("\n", "  \r\n\r\n")}`)],
  ];
}
