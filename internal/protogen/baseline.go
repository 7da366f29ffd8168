package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// The baseline has a line for each thing that a program or a stored record may rely on.
// So a change that takes no line away breaks neither.
const (
	baselineFile    = "baseline.txt"
	baselineHeading = "# All that proto/ has promised. go generate ./... adds to it, and no line is ever changed or removed.\n"
)

// facts is the baseline of these files, in order.
func facts(files linker.Files) (lines []string) {
	for _, file := range files {
		options, _ := file.Options().(*descriptorpb.FileOptions)
		lines = append(lines, fmt.Sprintf("%s file %s", file.Path(), options.GetGoPackage()))
		lines = append(lines, declared(file)...)
	}
	slices.Sort(lines)
	return lines
}

// scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

func declared(in scope) (lines []string) {
	for i := range in.Enums().Len() {
		enum := in.Enums().Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			lines = append(lines, fmt.Sprintf("%s.%s value %d", enum.FullName(), value.Name(), value.Number()))
		}
	}
	for i := range in.Messages().Len() {
		message := in.Messages().Get(i)
		if message.IsMapEntry() {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s message", message.FullName()))
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			lines = append(lines, fmt.Sprintf("%s field %d %s json=%s", field.FullName(), field.Number(), shape(field), field.JSONName()))
		}
		lines = append(lines, declared(message)...)
	}
	return lines
}

func shape(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return fmt.Sprintf("map<%s,%s>", typeName(field.MapKey()), typeName(field.MapValue()))
	case field.IsList():
		return "repeated " + typeName(field)
	case field.HasOptionalKeyword():
		return "optional " + typeName(field)
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("oneof=%s %s", field.ContainingOneof().Name(), typeName(field))
	default:
		return typeName(field)
	}
}

func typeName(field protoreflect.FieldDescriptor) string {
	switch {
	case field.Message() != nil:
		return string(field.Message().FullName())
	case field.Enum() != nil:
		return string(field.Enum().FullName())
	default:
		return field.Kind().String()
	}
}

// readBaseline returns no lines if there is no baseline yet.
func readBaseline(root string) (lines []string, err error) {
	data, err := os.ReadFile(filepath.Join(root, baselineFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines, err
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// checkKept is an error if anything in the baseline no longer holds.
func checkKept(baseline, current []string) error {
	if lost := without(baseline, current); len(lost) > 0 {
		return fmt.Errorf("a breaking change: the .proto files may only grow, and no longer have\n\t%s", strings.Join(lost, "\n\t"))
	}
	return nil
}

// extendBaseline adds what is new to the baseline, unless something in it has been broken.
func extendBaseline(root string, files linker.Files) error {
	baseline, err := readBaseline(root)
	if err != nil {
		return err
	}
	current := facts(files)
	if err := checkKept(baseline, current); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, baselineFile), []byte(baselineHeading+strings.Join(current, "\n")+"\n"), 0o644)
}
