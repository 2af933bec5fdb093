declare module "*?bundled" {
  export const js: string;
  export const css: string;
}
