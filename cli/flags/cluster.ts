import { basename } from 'node:path';
import { Option } from 'commander';
import type { Command } from 'commander';
import type { Overrides } from '../../kube/kubeconfig/choose.ts';

export interface ClusterFlags extends Overrides {
  kubeconfig?: string | undefined;
}

/** kubectl's flags that are seldom needed. `--token` is taken: it is for the brokers. */
const RARE_FLAGS = [
  '--cluster <name>',
  '--user <name>',
  '-s, --server <url>',
  '--certificate-authority <file>',
  '--insecure-skip-tls-verify',
  '--tls-server-name <name>',
  '--kube-token <token>',
  '--client-certificate <file>',
  '--client-key <file>',
  '--as <user>',
  '--as-uid <uid>',
  '--as-group <group>',
];

const rareOptions = (): Option[] => RARE_FLAGS.map((flag) => new Option(flag).hideHelp());
const valueOf = (flags: ClusterFlags, option: Option): ClusterFlags[keyof ClusterFlags] =>
  flags[option.attributeName() as keyof ClusterFlags];

/** kubectl runs a plugin by the name under which it is installed. */
export const IS_PLUGIN = /^kubectl[-_]/.test(basename(process.argv[1] ?? ''));
/** And it completes a plugin's words by running this name with them. */
export const COMPLETES_PLUGIN = basename(process.argv[1] ?? '').startsWith('kubectl_complete-');
export const PROGRAM = IS_PLUGIN ? 'kubectl logtopic' : 'logtopic';

export function addClusterOptions(command: Command): Command {
  const fallback = IS_PLUGIN ? " (default: the context's)" : '';
  for (const option of rareOptions()) {
    if (option.long === '--as-group') option.argParser((group, others: string[] = []) => [...others, group]);
    command.addOption(option);
  }
  const others = "; also kubectl's --cluster, --user, --server, --as and TLS flags, and its --token as --kube-token";
  return command
    .option('-n, --namespace <namespace>', `go through the kubeconfig, to this namespace${fallback}`)
    .option('--context <context>', 'go through the kubeconfig, with this context and by default its namespace')
    .option('--kubeconfig <file>', `go through this kubeconfig, not $KUBECONFIG or ~/.kube/config${others}`);
}

export function namesCluster(flags: ClusterFlags): boolean {
  const given = [flags.namespace, flags.context, flags.kubeconfig, ...rareOptions().map((one) => valueOf(flags, one))];
  return given.some((value) => value !== undefined);
}

/** The words that take a command that we suggest to the same cluster, as the same user. A token is never shown. */
export function clusterWords(flags: ClusterFlags): string[] {
  const options = [new Option('--context <name>'), new Option('--kubeconfig <file>'), ...rareOptions()];
  return options
    .filter(({ long }) => long !== '--kube-token')
    .flatMap((option) =>
      [valueOf(flags, option) ?? []]
        .flat()
        .flatMap((value) => (value === true ? [option.long!] : [option.long!, String(value)])),
    );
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
