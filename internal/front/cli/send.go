package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// sendFlags are the options of send.
type sendFlags struct {
	files, data             []string
	task, context, tenant   string
	output                  string
	wait                    time.Duration
	via, jwks               string
	noVerify, base64Twice   bool
	certificate, privateKey string
}

func sendCommand() *cobra.Command {
	var f sendFlags
	cmd := &cobra.Command{
		Use:   "send <URL> <text>",
		Short: "Sends a message to any A2A agent, and prints its answer",
		Long: "Reads the agent's card, verifies it if it is signed, sends the message and waits for the answer. Progress goes to standard error. " +
			"The text - stands for standard input. With --task and no message, it waits for that task's answer. It fails unless the task is completed or asks for input.",
		Args: cobra.RangeArgs(1, 2),
		RunE: run(f.send),
	}
	flags := cmd.Flags()
	flags.StringArrayP("header", "H", nil, "A header for the card and each call, as `'Name: value'`; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "A `file` to send; may be repeated")
	flags.StringArrayVar(&f.data, "data", nil, "`JSON` to send, or @ and the name of a file that holds it; may be repeated")
	flags.StringVar(&f.task, "task", "", "The `id` of a task to go on with")
	flags.StringVar(&f.context, "context", "", "The `id` of a conversation to go on with")
	flags.StringVar(&f.tenant, "tenant", "", "The tenant's `name`, if the card has several")
	flags.StringVarP(&f.output, "output", "o", "", "A `directory` for the files in the answer")
	flags.DurationVar(&f.wait, "wait", time.Hour, "How long the task may take")
	flags.StringVar(&f.via, "via", "", "The `origin` to call in place of the one that the card names, such as https://api.example.com")
	flags.StringVar(&f.jwks, "jwks", "", "The keys that must have signed the card, as a `file` or URL")
	flags.BoolVar(&f.noVerify, "no-verify", false, "Use a signed card without verifying it")
	flags.StringVar(&f.certificate, "cert", "", "A PEM `file` with a client certificate")
	flags.StringVar(&f.privateKey, "key", "", "A PEM `file` with that certificate's key, unless --cert has it too")
	flags.BoolVar(&f.base64Twice, "base64-twice", false, "Encode files once more, as Python's agents do on HTTP+JSON 0.3; the default on gRPC 0.3")
	cmd.MarkFlagsMutuallyExclusive("jwks", "no-verify")
	return cmd
}

func (f *sendFlags) send(cmd *cobra.Command, args []string, o output) error {
	parts, err := f.message(args[1:], cmd.InOrStdin())
	if err != nil {
		return err
	}
	c := &conversation{sendFlags: f, output: o, shown: &printer{output: o, downloadRoom: maxDownloads}}
	if f.output != "" { // A directory that cannot be had must not cost the answer.
		if err := c.shown.openDirectory(f.output); err != nil {
			return err
		}
		defer c.shown.directory.Close()
	}
	c.agent, err = f.findAgent(cmd, args[0], o)
	if err != nil {
		return err
	}
	c.shown.agent = c.agent
	var replies *bufio.Reader
	if !o.json && term.IsTerminal(int(os.Stdin.Fd())) {
		replies = bufio.NewReader(os.Stdin)
	}
	return c.hold(cmd.Context(), parts, replies)
}

// conversation is one run of send.
type conversation struct {
	*sendFlags
	output
	agent *remoteAgent
	shown *printer
}

// hold sends a message, and then each reply to a question of the agent's. replies is nil if nobody can be asked.
func (c *conversation) hold(ctx context.Context, parts []view.Part, replies *bufio.Reader) error {
	for {
		task, failure := c.exchangeInTime(ctx, parts)
		if failure != nil {
			return c.shown.failure(task, failure)
		}
		c.task, c.context = task.ID, cmp.Or(task.ContextID, c.context)
		if err := c.shown.answer(ctx, task, c.whyFailed(task)); err != nil {
			return err
		}
		reply := ""
		if task.Outcome() == view.InputRequired && replies != nil {
			reply = c.ask(replies)
		}
		if reply == "" {
			c.adviseNext(task)
			return nil
		}
		parts = []view.Part{textPart(reply)}
	}
}

// ask returns "" at the end of the input.
func (c *conversation) ask(replies *bufio.Reader) string {
	for {
		_, _ = io.WriteString(c.err, "> ")
		reply, err := replies.ReadString('\n')
		if err != nil {
			line(c.err, "")
			return ""
		} else if strings.TrimSpace(reply) != "" {
			return strings.TrimSpace(reply)
		}
	}
}

// lastAnswer is how long after the wait the agent may take to say where the task stands.
const lastAnswer = 3 * time.Second

// exchangeInTime also ends the wait for an agent that never names its task.
func (c *conversation) exchangeInTime(ctx context.Context, parts []view.Part) (*answer.Task, *protocol.Error) {
	ctx, cancel := context.WithTimeout(ctx, c.wait+lastAnswer)
	defer cancel()
	task, failure := c.exchange(ctx, parts)
	if failure != nil && ctx.Err() != nil {
		failure = protocol.Errorf(protocol.AgentUnavailable, "the agent has not answered within %v; it may have the message, so check before sending it again", c.wait)
	}
	return task, failure
}

// exchange sends one message, or none if there are no parts, and follows its task.
func (c *conversation) exchange(ctx context.Context, parts []view.Part) (*answer.Task, *protocol.Error) {
	if len(parts) == 0 {
		send := c.prepare(ctx, protocol.GetTask, nil)
		return send.Task, send.Await()
	}
	if c.agent.card.GetCapabilities().GetStreaming() {
		send := c.prepare(ctx, protocol.SendStreamingMessage, parts)
		err := send.Run()
		// A caller may be let in for a plain send alone. The status says that the message has not run.
		if err == nil || send.Task.ID != "" || !c.agent.hasForbidden() {
			return send.Task, err
		}
	}
	send := c.prepare(ctx, protocol.SendMessage, parts)
	return send.Task, send.Run()
}

func (c *conversation) prepare(ctx context.Context, op protocol.Operation, parts []view.Part) *answer.Send {
	request, task := c.agent.request(ctx, &protocol.Call{Operation: op, TaskID: c.task, ContextID: c.context})
	send := &answer.Send{Agent: c.agent, Admitted: request, Task: task, Wait: c.wait, Parts: parts, ContextID: c.context, FetchAdvice: "run send with --task and no text"}
	named, last := c.task != "", ""
	send.OnProgress = func(kind view.EventKind, text string) {
		if !named && task.ID != "" { // at once, as the user may not wait for the end
			named = true
			line(c.err, "The task is %q.", task.ID)
		}
		if kind == view.ArtifactEvent {
			text = "The answer is arriving."
		}
		if text != last {
			last = text
			line(c.err, "%s", strings.Join(strings.Fields(text), " "))
		}
	}
	return send
}

// whyFailed returns "" for a task that is completed or asks for input.
func (c *conversation) whyFailed(task *answer.Task) string {
	switch state := view.StateName(task.State); {
	case task.Outcome() == view.Completed || task.Outcome() == view.InputRequired:
		return ""
	case task.State == view.AuthRequired:
		return "the agent needs an authorization; once it has that, send again with --task " + shellWord(task.ID)
	case view.Terminal(task.State):
		return fmt.Sprintf("the task %q has ended as %s", task.ID, state)
	default:
		return fmt.Sprintf("the task is still %s after %v; for its answer, run send with --task %s and no text", state, c.wait, shellWord(task.ID))
	}
}

// adviseNext says how to go on after an answer.
func (c *conversation) adviseNext(task *answer.Task) {
	if task.Outcome() == view.InputRequired {
		line(c.err, "The agent needs input. To answer it, add --task %s", shellWord(task.ID))
	} else if c.context != "" {
		line(c.err, "Done. To go on with the conversation, add --context %s", shellWord(c.context))
	}
}
