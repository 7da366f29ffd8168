package manual

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is what the tests need of a Markdown file.
type Page struct {
	// Name is the path from the top of the repository.
	Name string
	// Anchors has the anchor that GitHub gives each heading.
	Anchors []string
	// Links has the destination of each link and image.
	Links  []string
	Blocks []Block
}

// Block is a fenced block of code.
type Block struct{ Language, Code string }

// Pages returns the README and every page under docs/.
func Pages(tb testing.TB) []Page {
	tb.Helper()
	root := os.DirFS(Path(tb, ""))
	guides, _ := fs.Glob(root, "docs/*.md")
	others, _ := fs.Glob(root, "docs/*/*.md")
	if len(guides) == 0 || len(others) == 0 {
		tb.Fatal("docs/ lacks its pages")
	}
	var pages []Page
	for _, name := range slices.Concat([]string{"README.md"}, guides, others) {
		pages = append(pages, Parse(tb, name))
	}
	return pages
}

// Parse reads one page.
func Parse(tb testing.TB, name string) Page {
	tb.Helper()
	page, source := Page{Name: name}, []byte(Read(tb, name))
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			page.addAnchor(string(node.Lines().Value(source)))
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.FencedCodeBlock:
			page.Blocks = append(page.Blocks, Block{string(node.Language(source)), string(node.Lines().Value(source))})
		}
		return ast.WalkContinue, nil
	})
	return page
}

var punctuation = regexp.MustCompile(`[^\w -]`)

func (p *Page) addAnchor(heading string) {
	base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for i := 1; slices.Contains(p.Anchors, anchor); i++ {
		anchor = base + "-" + strconv.Itoa(i)
	}
	p.Anchors = append(p.Anchors, anchor)
}

// ShellBlocks returns the code of the page's blocks of shell commands.
func (p *Page) ShellBlocks() (blocks []string) {
	for _, block := range p.Blocks {
		if slices.Contains([]string{"sh", "bash", "shell", "console"}, block.Language) {
			blocks = append(blocks, block.Code)
		}
	}
	return blocks
}
