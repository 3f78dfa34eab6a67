import { Argument } from 'commander';
import type { Command } from 'commander';
import { COMPLETES_PLUGIN } from '../flags/cluster.ts';

const SCRIPTS = {
  bash: `_logtopic() {
  local words word
  # Not COMP_WORDS, which bash also splits at the colons of an address.
  read -ra words <<<"\${COMP_LINE:0:COMP_POINT}"
  [[ \${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  COMPREPLY=()
  while IFS= read -r word; do
    COMPREPLY+=("$(printf %q "$word")")
  done < <(logtopic __complete -- "\${words[@]:1}" 2>/dev/null)
}
complete -o default -F _logtopic logtopic`,
  zsh: `_logtopic() {
  local -a found
  found=(\${(f)"$(logtopic __complete -- "\${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _logtopic logtopic`,
  fish: `function __logtopic_complete
  set -l typed (commandline -ct)
  logtopic __complete -- (commandline -opc)[2..] "$typed" 2>/dev/null; or __fish_complete_path "$typed"
end
complete -c logtopic -f -a '(__logtopic_complete)'`,
};

const EXAMPLES = `
Examples:
  source <(logtopic completion bash)    # in ~/.bashrc
  source <(logtopic completion zsh)     # in ~/.zshrc, after compinit
  logtopic completion fish | source     # in ~/.config/fish/config.fish`;

export function define(command: Command): void {
  command
    .description('print a script with which a shell completes commands, options, topics and groups')
    .addArgument(new Argument('<shell>').choices(Object.keys(SCRIPTS)))
    .addHelpText('after', EXAMPLES)
    .action((shell: keyof typeof SCRIPTS) => void process.stdout.write(`${SCRIPTS[shell]}\n`));
  const program = command.parent!;
  program
    .command('__complete', { hidden: true })
    .argument('[words...]')
    .action(async (words: string[]) => {
      const found = await (await import('../flags/completion.ts')).complete(program, words);
      // kubectl reads a last line that says whether to offer files instead.
      const lines = COMPLETES_PLUGIN ? [...found, found.length > 0 ? ':4' : ':0'] : found;
      // A broker that has not answered must not keep the prompt waiting.
      process.stdout.write(lines.map((line) => `${line}\n`).join(''), () => process.exit(lines.length > 0 ? 0 : 1));
    });
}
