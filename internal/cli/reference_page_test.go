package cli

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/testenv/manual"
)

const (
	// A flag of ebb drain that this many commands have is described under commonFlags.
	commonFrom  = 10
	commonFlags = "Common flags"
	// Fewer flags than this are described again, rather than named with a link.
	shortestList = 3
)

// flagRow returns the line of a table that describes a flag.
func flagRow(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	name, byDefault := "--"+flag.Name, flag.DefValue
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if flag.NoOptDefVal == "" {
		name += " " + strings.ToUpper(strings.NewReplacer("uint32", "N", "uint", "N", "int", "N", "float", "N", "string", "TEXT").Replace(value))
	}
	if slices.Contains([]string{"false", "0", "0s", "[]"}, byDefault) {
		byDefault = ""
	}
	return manual.Row("`"+name+"`", regexp.MustCompile(`(\d[hm])(0m)?0s$`).ReplaceAllString(byDefault, "$1"), markdown(usage))
}

func flagTable(flags []*pflag.Flag) (table string) {
	if len(flags) > 0 {
		table = "\n| Flag | Default | Means |\n|---|---|---|\n"
	}
	for _, flag := range flags {
		table += flagRow(flag)
	}
	return table
}

func flagNames(flags []*pflag.Flag) string {
	var names []string
	for _, flag := range flags {
		names = append(names, "--"+flag.Name)
	}
	return "`" + strings.Join(names, " ") + "`"
}

// markdown turns the quoted commands, the flags and the variables in a help text into code.
func markdown(help string) string {
	return regexp.MustCompile(`'(kubectl )?ebb [^']*'|"--[^"]*"|--cluster kubernetes|--[a-z][a-z-]*|\$?[A-Z]+_[A-Z_]+(/ebb)?`).ReplaceAllStringFunc(help, func(code string) string {
		return "`" + strings.Trim(code, `'"`) + "`"
	})
}

func visibleFlags(cmd *cobra.Command) (flags []*pflag.Flag) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

func sectionLink(title string) string {
	return fmt.Sprintf("[%s](#%s)", title, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
}

// flagHomes returns the title of the one section that describes each flag, by the flag's row.
func flagHomes(commands []*cobra.Command) map[string]string {
	homes, uses := map[string]string{}, map[string]int{}
	for _, cmd := range commands {
		for _, flag := range visibleFlags(cmd) {
			row := flagRow(flag)
			if uses[row]++; homes[row] == "" || cmd.Name() == "drain" {
				homes[row] = cmd.CommandPath()
			}
		}
	}
	for row, home := range homes {
		if home == "ebb drain" && uses[row] >= commonFrom {
			homes[row] = commonFlags
		}
	}
	return homes
}

// commandSection describes a command. It only names the flags that another section describes.
func commandSection(cmd *cobra.Command, homes map[string]string, common []*pflag.Flag) string {
	section := "\n## " + cmd.CommandPath() + "\n\n"
	if _, arguments, _ := strings.Cut(cmd.Use, " "); arguments != "" {
		section += "`" + cmd.CommandPath() + " " + arguments + "`\n\n"
	}
	section += markdown(cmp.Or(cmd.Long, cmd.Short+".")) + "\n\n```sh\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(cmd.Example, "") + "\n```\n"
	flags := map[string][]*pflag.Flag{}
	for _, flag := range visibleFlags(cmd) {
		flags[homes[flagRow(flag)]] = append(flags[homes[flagRow(flag)]], flag)
	}
	var own []*pflag.Flag
	var notes string
	for _, home := range slices.Sorted(maps.Keys(flags)) {
		switch {
		case home == commonFlags && len(flags[home]) == len(common):
			notes += "It takes the [common flags](#common-flags).\n"
		case home == cmd.CommandPath() || len(flags[home]) < shortestList:
			own = append(own, flags[home]...)
		default:
			notes += "It takes " + flagNames(flags[home]) + ", as under " + sectionLink(home) + ".\n"
		}
	}
	if section += flagTable(own); notes != "" {
		section += "\n" + notes
	}
	return section
}

// processTable describes the subcommands of ebb serve, which differ only in the flags that they take.
func processTable(serve *cobra.Command) string {
	table := "\n| Process | Does | Flags that not every process takes |\n|---|---|---|\n"
	for _, process := range serve.Commands() {
		flags := slices.DeleteFunc(visibleFlags(process), func(flag *pflag.Flag) bool {
			return !slices.ContainsFunc(serve.Commands(), func(other *cobra.Command) bool { return other.Flags().Lookup(flag.Name) == nil })
		})
		table += manual.Row("`"+process.CommandPath()+"`", markdown(process.Short), flagNames(flags))
	}
	return table
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	root := newRoot()
	page := "# Command reference\n\n" + markdown(root.Long) + "\n\n| Command | Does |\n|---|---|\n"
	var commands []*cobra.Command
	walk(root, func(cmd *cobra.Command) {
		if cmd != root && !cmd.Hidden && cmd.Parent().Name() != "serve" && (cmd.Long != "" || !cmd.HasSubCommands()) {
			commands = append(commands, cmd)
			page += manual.Row(sectionLink(cmd.CommandPath()), markdown(cmd.Short))
		}
	})
	homes := flagHomes(commands)
	drain, _, _ := root.Find([]string{"drain"})
	common := slices.DeleteFunc(visibleFlags(drain), func(flag *pflag.Flag) bool { return homes[flagRow(flag)] != commonFlags })
	page += "\n## " + commonFlags + "\n" + flagTable(common)
	for _, cmd := range commands {
		if page += commandSection(cmd, homes, common); cmd.Name() == "serve" {
			page += processTable(cmd)
		}
	}
	manual.CheckGenerated(t, "docs/reference/cli.md", page)
}
