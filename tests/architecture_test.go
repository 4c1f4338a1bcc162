package tests

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// The rule and the step that the architecture shows are built into Caddy as they stand there.
func TestDocumentedRuleAndStepWork(t *testing.T) {
	takesLong(t)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/architecture.md"), -1)
	ruleFile, ruleLine, stepFile, stepLine := blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]
	overlay := writeFile(t, toJSON(fields{"Replace": fields{
		"../internal/rules/example.go":   writeFile(t, ruleFile),
		"../internal/rules/rules.go":     withLine(t, "../internal/rules/rules.go", "\tcheck rule\n}{\n", ruleLine),
		"../internal/gateway/example.go": writeFile(t, stepFile),
		"../internal/gateway/steps.go":   withLine(t, "../internal/gateway/steps.go", "\ttranslate,\n", stepLine),
	}}))
	binary := filepath.Join(t.TempDir(), "with-examples")
	output(t, ".", []string{"CGO_ENABLED=0"}, "go", "build", "-overlay", overlay, "-o", binary, "../cmd/caddy") // as the install tests compile it

	for name, setup := range map[string]struct {
		agent   *agent
		options string
		clients []kind
	}{
		"not translated":     {goAgent(t), bothVersions, slices.Concat(clients1, clients03)},
		"translated for 1.0": {goAgent1(t), "bridge", bridged},
		"translated for 0.3": {goAgent03(t), "bridge", bridged},
	} {
		t.Run(name, func(t *testing.T) {
			a, c := setup.agent, newCaddy(t)
			c.binary = binary
			c.start(site(a.address, "card http://"+a.address+partners+"mcp\n"+setup.options))
			eachClient(t, c.url, setup.clients, func(t *testing.T, sdk client) {
				hidesNames(t, a, sdk)
				request := message("hello")
				request.Message.ReferenceTasks = slices.Repeat([]a2a.TaskID{"T"}, 11)
				if sdk.version == p.V1 || sdk.binding == p.JSONRPC { // The protobuf of 0.3 has no references.
					a.untouched(t, func() { sdk.refused(p.SendMessage, request, p.InvalidParams, "ten tasks at most") })
				}
			})
			c.awaitLog("rule=references")
			if got := c.tool(aliceKey, "send_message", fields{"message": withNames}).in(t, "completed").Output.Text; got != withoutNames {
				t.Errorf("MCP got %q", got)
			}
		})
	}
}

// withLine returns the path of a copy of a file that has one more line after some text.
func withLine(t *testing.T, path, text, line string) string {
	before, after, found := strings.Cut(read(t, path), text)
	if !found {
		t.Fatalf("%s does not have %q", path, text)
	}
	return writeFile(t, before+text+line+after)
}

const withNames, withoutNames = "Bluebird runs on db7.internal", "[project] runs on [host]"

// hidesNames sends both names to an agent that echoes them. The step takes one out on each way.
func hidesNames(t *testing.T, a *agent, sdk client) {
	task := result[*a2a.Task](sdk, p.SendMessage, message(withNames))
	if got := a.last().body; !strings.Contains(got, "[project] runs on db7.internal") {
		t.Errorf("the agent got %q", got)
	}
	events, err := sdk.exchange(sdk, p.SendStreamingMessage, message(withNames), 0)
	must(t, err)
	responses := fields{"send": task, "stream": events, "get": result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})}
	if sdk.version == p.V1 {
		responses["list"] = result[*a2a.ListTasksResponse](sdk, p.ListTasks, &a2a.ListTasksRequest{ContextID: task.ContextID, IncludeArtifacts: true})
	}
	for name, response := range responses {
		if got := toJSON(response); !strings.Contains(got, withoutNames) || strings.Contains(got, "db7.internal") {
			t.Errorf("the %s gave %s", name, got)
		}
	}
}

// A reader takes the header of an if or a switch for a question, and overlooks what it changes.
func TestNoHeaderHidesAnAssignment(t *testing.T) {
	t.Parallel()
	files := token.NewFileSet()
	must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"):
			return filepath.SkipDir
		case filepath.Ext(path) != ".go":
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if assignment, ok := statementInHeader(node).(*ast.AssignStmt); ok && assignment.Tok != token.DEFINE {
				t.Errorf("%s: put the assignment on a line of its own", files.Position(assignment.Pos()))
			}
		}
		return nil
	}))
}

func statementInHeader(node ast.Node) ast.Stmt {
	switch statement := node.(type) {
	case *ast.IfStmt:
		return statement.Init
	case *ast.SwitchStmt:
		return statement.Init
	case *ast.TypeSwitchStmt:
		return statement.Init
	}
	return nil
}
