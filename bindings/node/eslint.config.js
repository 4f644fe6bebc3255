// ./dev installs the linter outside this package.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../build-tools/node-lint/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").nodeBuiltin },
    rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error" },
  },
];
