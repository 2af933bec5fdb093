// The capped process for the fuzzers that run on the simulator, whose build has parts of its own.
import { serve } from "./child.ts";
import { states } from "./fuzzers/states.ts";

serve([states]);
