import { image } from "../lab/index.ts";

/** A stack that is built on the node and serves `text` on port 8080. With no restart policy, only tugd revives it. */
export const stackServing = (text: string) => ({
  "compose.yaml": `
    name: site
    services:
      web:
        build: .
        init: true
        user: nobody
        command: httpd -f -p 8080 -h /www
        ports: ["8080:8080"]
        volumes: ["./www:/www:ro", "./data:/data"]`,
  Dockerfile: `FROM ${image}\nRUN touch /tmp/built\n`,
  "www/index.html": text,
  "tugd.yaml": "settle_s: 1\ndata: [./data]\n",
});

export const page = "http://127.0.0.1:8080/";
