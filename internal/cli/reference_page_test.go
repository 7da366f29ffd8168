package cli

import (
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
	// A flag that this many commands have is described under requestFlags.
	requestFrom  = 5
	requestFlags = "Request flags"
	// A flag that this many have is described under commonFlags, except --timeout, whose default varies.
	commonFrom  = 12
	commonFlags = "Common flags"
)

// flagRow returns the line of a table that describes a flag. The default of the usual --timeout is left to each command.
func flagRow(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if flag.NoOptDefVal == "" {
		name += " " + strings.ToUpper(strings.NewReplacer("uint32", "N", "uint", "N", "int", "N", "float", "N", "string", "TEXT").Replace(value))
	}
	if flag.Usage != timeoutUsage {
		usage += defaultOf(flag)
	}
	return manual.Row("`"+name+"`", markdown(usage))
}

func defaultOf(flag *pflag.Flag) string {
	if slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
		return ""
	}
	return " (default " + regexp.MustCompile(`(\d[hm])(0m)?0s$`).ReplaceAllString(flag.DefValue, "$1") + ")"
}

func flagTable(flags []*pflag.Flag) (table string) {
	if len(flags) > 0 {
		table = "\n| Flag | Means |\n|---|---|\n"
	}
	for _, flag := range flags {
		table += flagRow(flag)
	}
	return table
}

// flagNames lists flags, and ends with the default of --timeout if that is one of them.
func flagNames(flags []*pflag.Flag) string {
	var names, last []string
	var byDefault string
	for _, flag := range flags {
		if flag.Usage == timeoutUsage {
			last, byDefault = []string{"--" + flag.Name}, defaultOf(flag)
		} else {
			names = append(names, "--"+flag.Name)
		}
	}
	if len(flags) == 0 {
		return ""
	}
	return "`" + strings.Join(append(names, last...), " ") + "`" + byDefault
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

// flagIndex says which one section describes each flag.
type flagIndex struct {
	// homes has the section's title, by the flag's row.
	homes map[string]string
	// described has the flags of each section, by its title.
	described map[string][]*pflag.Flag
}

// indexFlags gives a flag that few commands share to the first of them, or to ebb drain.
func indexFlags(commands []*cobra.Command) flagIndex {
	first, uses := map[string]string{}, map[string]int{}
	for _, cmd := range commands {
		for _, flag := range visibleFlags(cmd) {
			row := flagRow(flag)
			if uses[row]++; first[row] == "" || cmd.Name() == "drain" {
				first[row] = cmd.CommandPath()
			}
		}
	}
	x := flagIndex{map[string]string{}, map[string][]*pflag.Flag{}}
	for _, cmd := range commands {
		for _, flag := range visibleFlags(cmd) {
			row, home := flagRow(flag), cmd.CommandPath()
			switch {
			case x.homes[row] != "" || first[row] != home:
				continue
			case uses[row] >= commonFrom && flag.Usage != timeoutUsage:
				home = commonFlags
			case uses[row] >= requestFrom:
				home = requestFlags
			}
			x.homes[row], x.described[home] = home, append(x.described[home], flag)
		}
	}
	return x
}

// borrowed names the flags that a command shares with another section, by those that it has or those that it lacks, whichever are fewer.
func (x flagIndex) borrowed(cmd *cobra.Command, home string, flags []*pflag.Flag) string {
	lacking := slices.DeleteFunc(slices.Clone(x.described[home]), func(described *pflag.Flag) bool {
		return slices.ContainsFunc(visibleFlags(cmd), func(flag *pflag.Flag) bool { return flag.Name == described.Name })
	})
	switch {
	case home == requestFlags || len(lacking) >= len(flags):
		return sectionLink(home) + " " + flagNames(flags)
	case len(lacking) > 0:
		return sectionLink(home) + " except " + flagNames(lacking)
	default:
		return sectionLink(home)
	}
}

// commandSection describes a command. It repeats neither the command's line in the index nor a flag that another section describes.
func (x flagIndex) commandSection(cmd *cobra.Command) string {
	section := "\n## " + cmd.CommandPath() + "\n\n"
	if _, arguments, _ := strings.Cut(cmd.Use, " "); arguments != "" {
		section += "`" + cmd.CommandPath() + " " + arguments + "`\n\n"
	}
	if long := strings.TrimSpace(strings.TrimPrefix(cmd.Long, cmd.Short+".")); long != "" {
		section += markdown(long) + "\n\n"
	}
	section += "```sh\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(cmd.Example, "") + "\n```\n" + flagTable(x.described[cmd.CommandPath()])
	flags := map[string][]*pflag.Flag{}
	for _, flag := range visibleFlags(cmd) {
		if home := x.homes[flagRow(flag)]; home != cmd.CommandPath() {
			flags[home] = append(flags[home], flag)
		}
	}
	var others []string
	for _, home := range slices.Sorted(maps.Keys(flags)) {
		others = append(others, x.borrowed(cmd, home, flags[home]))
	}
	if len(others) > 0 {
		section += "\nMore flags: " + strings.Join(others, "; ") + ".\n"
	}
	return section
}

// processTable describes the subcommands of ebb serve, which differ only in the flags that they take.
func processTable(serve *cobra.Command) string {
	takers := func(flag *pflag.Flag) (n int) {
		for _, process := range serve.Commands() {
			if process.Flags().Lookup(flag.Name) != nil {
				n++
			}
		}
		return n
	}
	table, most := "\n| Process | Does | Flags of its own |\n|---|---|---|\n", len(serve.Commands())-1
	for _, process := range serve.Commands() {
		cell := flagNames(slices.DeleteFunc(visibleFlags(process), func(flag *pflag.Flag) bool { return takers(flag) >= most }))
		lacking := slices.DeleteFunc(visibleFlags(serve), func(flag *pflag.Flag) bool { return takers(flag) < most || process.Flags().Lookup(flag.Name) != nil })
		if len(lacking) > 0 {
			cell += ". It alone lacks " + flagNames(lacking) + "."
		}
		table += manual.Row("`"+process.CommandPath()+"`", markdown(process.Short), cell)
	}
	return table
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	root := newRoot()
	page := "# Command reference\n\n" + markdown(root.Long) + "\n\nA command's last line names the flags that other sections describe. Where a flag is in two places, the command's own table applies.\n"
	page += "\n| Command | Does |\n|---|---|\n"
	var commands []*cobra.Command
	walk(root, func(cmd *cobra.Command) {
		if cmd != root && !cmd.Hidden && cmd.Parent().Name() != "serve" && (cmd.Long != "" || !cmd.HasSubCommands()) {
			commands = append(commands, cmd)
			page += manual.Row(sectionLink(cmd.CommandPath()), markdown(cmd.Short))
		}
	})
	x := indexFlags(commands)
	for _, title := range []string{commonFlags, requestFlags} {
		page += "\n## " + title + "\n" + flagTable(x.described[title])
	}
	for _, cmd := range commands {
		if page += x.commandSection(cmd); cmd.Name() == "serve" {
			page += processTable(cmd)
		}
	}
	manual.CheckGenerated(t, "docs/reference/cli.md", page)
}
