// Run by `berth build` in a handler's folder: node bundle.mjs TOOLS ENTRY OUTPUT

import { writeFileSync } from "node:fs";
import { SourceMap, createRequire } from "node:module";
import { join } from "node:path";

const [tools, entry, output] = process.argv.slice(2);
const esbuild = createRequire(join(tools, "package.json"))("esbuild");

const { outputFiles } = await esbuild
  .build({
    stdin: {
      contents: `
        import { exportsOf } from "./.berth/sdk/typescript/exports.ts";
        import handler from ${JSON.stringify(`./${entry}`)};
        export const { name, subscriptions, handle } = exportsOf(handler);`,
      resolveDir: ".",
    },
    alias: { berth: "./.berth/sdk/typescript/index.ts" },
    external: ["berth:*"],
    bundle: true,
    format: "esm",
    conditions: ["worker", "module"],
    // See unfinished.ts.
    supported: { "async-await": false, "async-generator": false, "for-await": false },
    sourcemap: "external",
    outfile: "bundle.js",
    write: false,
  })
  // esbuild has said why.
  .catch(() => process.exit(1));

const [map, code] = [".map", ".js"].map((end) => outputFiles.find((it) => it.path.endsWith(end)));
const sources = new SourceMap(JSON.parse(map.text));
const places = code.text.split("\n").map((text, line) => {
  const { generatedLine, originalSource, originalLine } = sources.findEntry(line, text.length);
  const isShown = generatedLine === line && !/^(\.berth\/|<stdin>)/.test(originalSource);
  return isShown ? `${originalSource}:${originalLine + 1}` : "";
});
writeFileSync(output, `${code.text}var BERTH_LINES = ${JSON.stringify(places.join("\n"))};\n`);
