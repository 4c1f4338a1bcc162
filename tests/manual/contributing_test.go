package manual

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
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// The rule and the step that the architecture shows are built into Caddy as they stand there.
func TestDocumentedRuleAndStepWork(t *testing.T) {
	TakesLong(t)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(Read(t, "CONTRIBUTING.md"), -1)
	ruleFile, ruleLine, stepFile, stepLine := blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]
	overlay := WriteFile(t, ToJSON(Fields{"Replace": Fields{
		"internal/rules/example.go":   WriteFile(t, ruleFile),
		"internal/rules/rules.go":     withLine(t, "internal/rules/rules.go", "\tcheck rule\n}{\n", ruleLine),
		"internal/gateway/example.go": WriteFile(t, stepFile),
		"internal/gateway/steps.go":   withLine(t, "internal/gateway/steps.go", "\ttranslate,\n", stepLine),
	}}))
	binary := filepath.Join(t.TempDir(), "with-examples")
	Output(t, ".", []string{"CGO_ENABLED=0"}, "go", "build", "-overlay", overlay, "-o", binary, "./cmd/caddy") // as the install tests compile it

	for name, setup := range map[string]struct {
		agent   *Agent
		options string
		clients []Kind
	}{
		"not translated":     {GoAgent(t), BothVersions, slices.Concat(Clients1, Clients03)},
		"translated for 1.0": {GoAgent1(t), "bridge", Bridged},
		"translated for 0.3": {GoAgent03(t), "bridge", Bridged},
	} {
		t.Run(name, func(t *testing.T) {
			a, c := setup.agent, NewCaddy(t)
			c.Binary = binary
			c.Start(Site(a.Address, "card http://"+a.Address+Partners+"mcp\n"+setup.options))
			EachClient(t, c.URL, setup.clients, func(t *testing.T, sdk Client) {
				hidesNames(t, a, sdk)
				request := Message("hello")
				request.Message.ReferenceTasks = slices.Repeat([]a2a.TaskID{"T"}, 11)
				if sdk.Version == p.V1 || sdk.Binding == p.JSONRPC { // The protobuf of 0.3 has no references.
					a.Untouched(t, func() { sdk.Refused(p.SendMessage, request, p.InvalidParams, "ten tasks at most") })
				}
			})
			c.AwaitLog("rule=references")
			if got := c.Tool(AliceKey, "send_message", Fields{"message": withNames}).In(t, "completed").Output.Text; got != withoutNames {
				t.Errorf("MCP got %q", got)
			}
		})
	}
}

// withLine returns the path of a copy of a file that has one more line after some text.
func withLine(t *testing.T, path, text, line string) string {
	before, after, found := strings.Cut(Read(t, path), text)
	if !found {
		t.Fatalf("%s does not have %q", path, text)
	}
	return WriteFile(t, before+text+line+after)
}

const withNames, withoutNames = "Bluebird runs on db7.internal", "[project] runs on [host]"

// hidesNames sends both names to an agent that echoes them. The step takes one out on each way.
func hidesNames(t *testing.T, a *Agent, sdk Client) {
	task := Result[*a2a.Task](sdk, p.SendMessage, Message(withNames))
	if got := a.Last().Body; !strings.Contains(got, "[project] runs on db7.internal") {
		t.Errorf("the agent got %q", got)
	}
	events, err := sdk.Exchange(sdk, p.SendStreamingMessage, Message(withNames), 0)
	Must(t, err)
	responses := Fields{"send": task, "stream": events, "get": Result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})}
	if sdk.Version == p.V1 {
		responses["list"] = Result[*a2a.ListTasksResponse](sdk, p.ListTasks, &a2a.ListTasksRequest{ContextID: task.ContextID, IncludeArtifacts: true})
	}
	for name, response := range responses {
		if got := ToJSON(response); !strings.Contains(got, withoutNames) || strings.Contains(got, "db7.internal") {
			t.Errorf("the %s gave %s", name, got)
		}
	}
}

// A reader takes the header of an if or a switch for a question, and overlooks what it changes.
func TestNoHeaderHidesAnAssignment(t *testing.T) {
	t.Parallel()
	files := token.NewFileSet()
	Must(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"):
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
