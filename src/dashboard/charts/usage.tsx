// A node's load, memory and disk over the last day, with its deploys marked.
import "./usage.css";
import type { VNode } from "preact";
import type { UsageDay } from "../../protocol/overview.ts";
import { get } from "../data/api.ts";
import { useLive } from "../data/live.ts";
import { Answer, Empty } from "../parts/page.tsx";
import { count } from "../parts/text.tsx";

const EVERY_MS = 30_000;
const [WIDTH, HEIGHT] = [1440, 100];
const FIGURES = { cpu: "CPU load", memory: "Memory", disk: "Disk" } as const;

type Figure = keyof typeof FIGURES;

/** With `stack`, only that one's deploys are marked. */
export function UsageCharts({ node, stack }: { node: string; stack?: string }): VNode {
  const live = useLive((signal) => get("/v1/nodes/:node/usage", { params: { node }, signal }), [node], {
    everyMs: EVERY_MS,
    aside: true,
  });
  return (
    <Answer live={live}>
      {(day) =>
        day.points.every(({ cpu, memory, disk }) => (cpu ?? memory ?? disk) === null) ? (
          <Empty>{node} has told of no usage in the last day.</Empty>
        ) : (
          <div class="charts">
            {(Object.keys(FIGURES) as Figure[]).map((figure) => (
              <Chart
                key={figure}
                node={node}
                figure={figure}
                day={{ ...day, deploys: day.deploys.filter((one) => one.stack === (stack ?? one.stack)) }}
              />
            ))}
          </div>
        )
      }
    </Answer>
  );
}

function Chart({
  node,
  figure,
  day: { from, now, points, deploys },
}: {
  node: string;
  figure: Figure;
  day: UsageDay;
}): VNode {
  const x = (at: number): number => Math.round(Math.min(1, (at - from) / (now - from)) * WIDTH);
  const peak = Math.max(0, ...points.map((point) => point[figure] ?? 0));
  const y = (percent: number): number => Math.round(HEIGHT - (percent / Math.max(100, peak)) * HEIGHT);
  let [line, area] = ["", ""];
  for (const [at, point] of points.entries()) {
    const percent = point[figure];
    if (percent === null) continue;
    const [left, right] = [x(point.at), x(points[at + 1]?.at ?? now)];
    const goesOn = (points[at - 1]?.[figure] ?? null) !== null;
    line += `${goesOn ? "L" : "M"}${left} ${y(percent)}H${right}`;
    area += `M${left} ${HEIGHT}V${y(percent)}H${right}V${HEIGHT}`;
  }
  const last = points.at(-1)?.[figure] ?? null;
  const value = last === null ? "unknown" : `${last}%`;
  const words = `${FIGURES[figure]} of ${node} in the last day: now ${value}, at most ${peak}%, ${count(deploys.length, "deploy")}`;
  return (
    <figure class="card chart">
      <figcaption>
        <span>
          {FIGURES[figure]} <strong>{value}</strong>
        </span>
        <span class="quiet">peak {peak}%</span>
      </figcaption>
      <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" role="img" aria-label={words}>
        <path class="area" d={area} />
        <path class="line" d={line} />
        {last !== null && <path class="line now" d={`M${WIDTH} ${y(last)}h0`} />}
        {deploys.map(({ at, stack, kind, failed }) => (
          <g key={`${stack} ${at}`} class={failed ? "deploy failed" : "deploy"}>
            <title>{`${stack}: ${kind}${failed ? ", which failed" : ""}, ${new Date(at).toLocaleString()}`}</title>
            <path d={`M${x(at)} 0V${HEIGHT}`} />
            <path class="reach" d={`M${x(at)} 0V${HEIGHT}`} />
          </g>
        ))}
      </svg>
      <div class="axis quiet" aria-hidden="true">
        <span>24 h ago</span>
        {deploys.length > 0 && <span class="legend">{count(deploys.length, "deploy")}</span>}
        <span>now</span>
      </div>
    </figure>
  );
}
