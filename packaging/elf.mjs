// Reads and trims Linux programs. binutils would do it only for the architecture of the machine that builds.

const ARCHITECTURES = { 62: "x64", 183: "arm64" };
const MAGIC_64_BIT_LITTLE_ENDIAN = Buffer.from("\x7fELF\x02\x01", "latin1");
const SECTION_BYTES = 64;
const [SHT_DYNAMIC, SHF_ALLOC, DT_NEEDED] = [6, 2, 1];

const u64 = (bytes, at) => Number(bytes.readBigUInt64LE(at));

function table(program, offsetAt, countAt, entryBytes) {
  return Array.from({ length: program.readUInt16LE(countAt) }, (_, index) => {
    const start = u64(program, offsetAt) + index * entryBytes;
    return program.subarray(start, start + entryBytes);
  });
}

function sectionsOf(program) {
  return table(program, 40, 60, SECTION_BYTES).map((header) => ({
    header,
    type: header.readUInt32LE(4),
    isLoaded: (u64(header, 8) & SHF_ALLOC) !== 0,
    content: program.subarray(u64(header, 24), u64(header, 24) + u64(header, 32)),
    link: header.readUInt32LE(40),
  }));
}

/** As Node names it. Undefined for anything but a program for x64 or arm64. */
export function architectureOf(program) {
  const isElf = program.length > 64 && program.subarray(0, 6).equals(MAGIC_64_BIT_LITTLE_ENDIAN);
  return isElf ? ARCHITECTURES[program.readUInt16LE(18)] : undefined;
}

/** The shared libraries that it cannot start without. */
export function librariesOf(program) {
  const sections = sectionsOf(program);
  const dynamic = sections.find(({ type }) => type === SHT_DYNAMIC);
  const names = [];
  for (let at = 0; dynamic && at < dynamic.content.length; at += 16) {
    if (u64(dynamic.content, at) !== DT_NEEDED) continue;
    const name = sections[dynamic.link].content.subarray(u64(dynamic.content, at + 8));
    names.push(name.toString("latin1", 0, name.indexOf(0)));
  }
  return names;
}

/** Without the symbols and debugging data at its end. No byte of code or data changes. */
export function stripped(program) {
  const sections = sectionsOf(program);
  const names = sections[program.readUInt16LE(62)];
  const kept = sections.slice(0, sections.findLastIndex(({ isLoaded }) => isLoaded) + 1);
  // Sections refer to each other by number, so only a tail can go.
  if (kept.length === 0 || kept.slice(1).some(({ isLoaded }) => !isLoaded)) return program;

  const end = Math.max(...table(program, 32, 56, 56).map((segment) => u64(segment, 8) + u64(segment, 32)));
  const namesHeader = Buffer.from(names.header);
  namesHeader.writeBigUInt64LE(BigInt(end), 24);
  const headersAt = Math.ceil((end + names.content.length) / 8) * 8;
  const result = Buffer.concat([
    program.subarray(0, end),
    names.content,
    Buffer.alloc(headersAt - end - names.content.length),
    ...kept.map(({ header }) => header),
    namesHeader,
  ]);
  result.writeBigUInt64LE(BigInt(headersAt), 40);
  result.writeUInt16LE(kept.length + 1, 60);
  result.writeUInt16LE(kept.length, 62);
  return result;
}
