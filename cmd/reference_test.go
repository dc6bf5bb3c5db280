package cmd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/test/golden"
)

const generated = "`make docs` writes this page from the code.\n"

func cell(text string) string { return strings.NewReplacer("|", `\|`, "<", `\<`).Replace(text) }

func describeFlags(page *strings.Builder, flags *pflag.FlagSet) {
	heading := "\n| Flag | Default | Meaning |\n|---|---|---|\n"
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		name, preset := "`--"+flag.Name+"`", flag.DefValue
		if flag.Shorthand != "" {
			name = "`-" + flag.Shorthand + "`, " + name
		}
		if preset == "false" || preset == "0" || preset == "0s" || preset == "[]" {
			preset = ""
		}
		fmt.Fprintf(page, "%s| %s | %s | %s |\n", heading, name, preset, cell(flag.Usage))
		heading = ""
	})
}

func describeCommand(page *strings.Builder, command *cobra.Command) {
	fmt.Fprintf(page, "\n## %s\n\n`%s`\n\n%s.\n", command.Name(), strings.TrimSuffix(command.UseLine(), " [flags]"), command.Short)
	if command.Long != "" && command.HasParent() {
		fmt.Fprintf(page, "\n%s\n", strings.ReplaceAll(command.Long, "\n", " "))
	}
	fmt.Fprintf(page, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")[1:])
	describeFlags(page, command.LocalNonPersistentFlags())
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	root, page := newApp().rootCommand(), &strings.Builder{}
	page.WriteString("# Command reference\n\n" + generated + "\n## Flags of every command\n")
	describeFlags(page, root.PersistentFlags())
	describeCommand(page, root)
	for _, command := range root.Commands() {
		if !command.Hidden {
			describeCommand(page, command)
		}
	}
	golden.Check(t, "../docs/reference.md", page.String())
}

func TestTheKeyReferenceIsCurrent(t *testing.T) {
	keys, err := keymap.New(newApp().actions, nil)
	if err != nil {
		t.Fatal(err)
	}
	page, section := &strings.Builder{}, ""
	page.WriteString("# Keys\n\n" + generated + "\n`?` shows the same in the console. The [config file](configuration.md#the-file) rebinds keys by action.\n")
	for _, binding := range keys.Bindings() {
		if binding.Section != section {
			section = binding.Section
			fmt.Fprintf(page, "\n## %s\n\n| Keys | Action | Does |\n|---|---|---|\n", section)
		}
		fmt.Fprintf(page, "| `%s` | `%s` | %s |\n", strings.Join(binding.Keys, "`, `"), binding.Action, cell(binding.Help))
	}
	golden.Check(t, "../docs/keys.md", page.String())
}
