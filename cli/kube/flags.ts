import { basename } from 'node:path';
import type { Command } from 'commander';

export interface ClusterFlags {
  namespace?: string | undefined;
  context?: string | undefined;
  kubeconfig?: string | undefined;
}

/** kubectl runs a plugin by the name under which it is installed. */
export const IS_PLUGIN = basename(process.argv[1] ?? '').startsWith('kubectl-');
export const PROGRAM = IS_PLUGIN ? 'kubectl logtopic' : 'logtopic';

export function addClusterOptions(command: Command): Command {
  const fallback = IS_PLUGIN ? " (default: the context's)" : '';
  return command
    .option('-n, --namespace <namespace>', `go through the kubeconfig, to this namespace${fallback}`)
    .option('--context <context>', 'go through the kubeconfig, with this context and by default its namespace')
    .option('--kubeconfig <file>', 'go through this kubeconfig, not $KUBECONFIG or ~/.kube/config');
}

export function namesCluster({ namespace, context, kubeconfig }: ClusterFlags): boolean {
  return (namespace ?? context ?? kubeconfig) !== undefined;
}

/** As a kubectl plugin it goes to the current context unasked, as kubectl does. */
export function usesCluster(flags: ClusterFlags): boolean {
  return IS_PLUGIN || namesCluster(flags);
}

/** Makes the help speak of `kubectl logtopic`, where that is how the program was called. */
export function presentAsPlugin(program: Command): void {
  if (!IS_PLUGIN) return;
  const reword = (text: string): string => text.replace(/^(Usage: | {2}|.*\| )logtopic /gm, `$1${PROGRAM} `);
  program.description(`A replicated, append-only log of records. Start with: ${PROGRAM} doctor`).configureOutput({
    writeOut: (text) => process.stdout.write(reword(text)),
    writeErr: (text) => process.stderr.write(reword(text)),
  });
}
