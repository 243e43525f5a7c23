"""Correct: a few mixed-precision training steps, and then inference, of five torchvision and five transformers models."""
import torch, torchvision, transformers as hf

torch.manual_seed(0)
images, classes = torch.randn(4, 3, 224, 224, device="cuda"), torch.arange(4, device="cuda")
ids = torch.randint(5, 500, (4, 48), device="cuda")
mask = (torch.arange(48, device="cuda") < torch.tensor([[48], [30], [7], [41]], device="cuda")).long()
labels = ids.masked_fill(mask == 0, -100)
small = dict(vocab_size=512, hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=256)


def train(name, model, loss_of, dtype):
    optimiser, scaler = torch.optim.AdamW(model.cuda().parameters(), 1e-4), torch.amp.GradScaler(enabled=dtype == torch.float16)
    for _ in range(2):
        with torch.autocast("cuda", dtype):
            loss = loss_of(model)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    with torch.no_grad():
        print(name, loss.item(), loss_of(model.eval()).item())


for name in ("resnet18", "mobilenet_v3_small", "convnext_tiny", "vit_b_32", "swin_t"):
    with torch.device("cuda"):
        model = torchvision.models.get_model(name)
    train(name, model, lambda model: torch.nn.functional.cross_entropy(model(images), classes), torch.float16)
for model in (
    hf.BertForMaskedLM(hf.BertConfig(**small)),
    hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=512, n_embd=128, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=1)),
    hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=512, d_model=128, num_layers=2, d_ff=256, decoder_start_token_id=0)),
    hf.MixtralForCausalLM(hf.MixtralConfig(**small, num_key_value_heads=2, num_local_experts=4)),
    hf.LlamaForCausalLM(hf.LlamaConfig(**small, num_key_value_heads=2)),
):
    train(type(model).__name__, model, lambda model: model(ids, attention_mask=mask, labels=labels).loss, torch.bfloat16)
print(model.generate(ids[:1, :8], max_new_tokens=6, do_sample=True, top_k=5, pad_token_id=0).tolist())
