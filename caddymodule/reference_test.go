package caddymodule

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// referenceRow is a row of the reference's tables of options.
type referenceRow struct {
	// owners are the options into whose blocks the row's go, or just "" for the directive.
	owners, names, jsonFields []string
}

var (
	optionRow = regexp.MustCompile(`(?m)^\| ((?:› )*)(.*?) \| (.*?) ?\| .*\|.*\|$`)
	firstWord = regexp.MustCompile("`(\\w+)[^`]*`")
	anyWord   = regexp.MustCompile(`\w+`)
)

func readReference(t *testing.T) (rows []referenceRow) {
	// A row with › belongs to the rows before it that have none, back to the last row with one.
	var owners []string
	afterInner := false
	for _, cells := range optionRow.FindAllStringSubmatch(read(t, "../docs/reference.md"), -1) {
		row := referenceRow{owners: []string{""}, jsonFields: anyWord.FindAllString(cells[3], -1)}
		for _, name := range firstWord.FindAllStringSubmatch(cells[2], -1) {
			row.names = append(row.names, name[1])
		}
		switch isInner := cells[1] != ""; {
		case isInner:
			row.owners, afterInner = owners, true
		case afterInner:
			owners, afterInner = row.names, false
		default:
			owners = slices.Concat(owners, row.names)
		}
		rows = append(rows, row)
	}
	return rows
}

// inspectSource visits the code of this package, without its tests.
func inspectSource(t *testing.T, visit func(ast.Node)) {
	paths, err := filepath.Glob("*.go")
	testkit.Must(t, err)
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		testkit.Must(t, err)
		for node := range ast.Preorder(file) {
			visit(node)
		}
	}
}

// optionsInSource returns the keys of all literals of the type options, and those that the code adds to one
// that it calls "all" or "own". The options of a module are in no other list.
func optionsInSource(t *testing.T) (names []string) {
	inspectSource(t, func(node ast.Node) {
		if index, ok := node.(*ast.IndexExpr); ok && slices.Contains([]string{"all", "own"}, types.ExprString(index.X)) {
			if key, ok := index.Index.(*ast.BasicLit); ok && key.Kind == token.STRING {
				names = append(names, strings.Trim(key.Value, `"`))
			}
		}
		if literal, ok := node.(*ast.CompositeLit); ok {
			if name, ok := literal.Type.(*ast.Ident); ok && name.Name == "options" {
				for _, member := range literal.Elts {
					if key, ok := member.(*ast.KeyValueExpr).Key.(*ast.BasicLit); ok {
						names = append(names, strings.Trim(key.Value, `"`))
					}
				}
			}
		}
	})
	return names
}

func TestReferenceNamesEveryOption(t *testing.T) {
	rows, all := readReference(t), read(t, "testdata/all.Caddyfile")
	known := optionsInSource(t)
	expect := func(owner, name string) {
		known = append(known, name)
		if name != "*" && !slices.ContainsFunc(rows, func(r referenceRow) bool { return slices.Contains(r.names, name) && slices.Contains(r.owners, owner) }) {
			t.Errorf("the reference lacks `%s` in the block of %q", name, owner)
		}
	}
	for name, o := range new(Config).options() {
		expect("", name)
		if !regexp.MustCompile(`(?m)^\t` + name + `( |$)`).MatchString(all) {
			t.Errorf("all.Caddyfile lacks `%s`", name)
		}
		if o.block == nil {
			continue
		}
		// An option may have a block with its arguments, or only without them.
		for count := range 4 {
			if o.accepts(count) {
				inner, _ := new(Config).options()[name].block(slices.Repeat([]string{"1"}, count))
				for innerName := range inner {
					expect(name, innerName)
				}
			}
		}
	}

	var documented []string
	for _, row := range rows {
		documented = append(documented, row.names...)
	}
	for _, name := range known {
		if name != "*" && !slices.Contains(documented, name) {
			t.Errorf("the reference lacks `%s`", name)
		}
	}
	for _, name := range documented {
		if !slices.Contains(known, name) {
			t.Errorf("the reference has `%s`, which is no option", name)
		}
	}
}

// jsonFieldsOf adds the names in the JSON of a type, and of all types within it.
func jsonFieldsOf(of reflect.Type, names map[string]bool) {
	switch of.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		jsonFieldsOf(of.Elem(), names)
	case reflect.Struct:
		for field := range of.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" && (name != "" || field.Anonymous) {
				names[name] = true
				jsonFieldsOf(field.Type, names)
			}
		}
	}
}

func TestReferenceNamesEveryJSONField(t *testing.T) {
	names := map[string]bool{}
	jsonFieldsOf(reflect.TypeFor[Handler](), names)
	for _, scope := range []string{"a2a.agent_auth", "a2a.guard.service"} {
		modules := caddy.GetModules(scope)
		if len(modules) == 0 {
			t.Fatalf("no module is in %s", scope)
		}
		for _, module := range modules {
			jsonFieldsOf(reflect.TypeOf(module.New()), names)
		}
	}
	catalog, err := caddy.GetModule("http.handlers.a2a_catalog")
	testkit.Must(t, err)
	jsonFieldsOf(reflect.TypeOf(catalog.New()), names)

	rows := readReference(t)
	for name := range names {
		if name != "" && !slices.ContainsFunc(rows, func(r referenceRow) bool { return slices.Contains(r.jsonFields, name) }) {
			t.Errorf("the reference lacks the JSON field %s", name)
		}
	}
	example := regexp.MustCompile("(?s)```json\n(.*?)```").FindStringSubmatch(read(t, "../docs/reference.md"))[1]
	testkit.Must(t, caddy.StrictUnmarshalJSON([]byte(strings.Replace(example, `"handler": "a2a",`, "", 1)), new(Handler)))
}
