"""Runs published programs on ONNX Runtime and under `cliffless exec`, checks that the results agree, and times both.

    make programs
    python benchmarks/programs.py [--models FOLDER] [NAME ...]

The first run downloads models from Hugging Face and exports them to build/exported. Each program runs in a process of
its own, with every session on one thread. A time is the least CPU time of several calls, and includes the library's
own work.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cliffless import zoo
from cliffless.measure.analysis.agreement import check_outputs

CALLS = 5
SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Please close the window before it starts to rain."]
EXPORTS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
    "gpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def prepare(models):
    """Exports the models, and speaks a sentence for the programs that listen."""
    from optimum.exporters.onnx import main_export
    from scipy.signal import resample_poly

    for folder, (name, task) in EXPORTS.items():
        if not (models / folder).exists():
            unfinished = models / f"{folder}.partial"  # so that an interrupted export is done again
            main_export(name, unfinished, task=task, do_validation=False, library_name="transformers")
            unfinished.rename(models / folder)
    [speech] = piper(models)()
    np.save(models / "speech.npy", resample_poly(speech, 16000, 22050).astype(np.float32))


# Each program loads its models, and returns a call that gives a list of arrays.


def sentence_transformers(models):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(models / "minilm"), backend="onnx", device="cpu")
    return lambda: [model.encode(SENTENCES * 8)]


def optimum_generate(models):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = ORTModelForCausalLM.from_pretrained(models / "gpt2")
    prompt = AutoTokenizer.from_pretrained(models / "gpt2")(SENTENCES[0], return_tensors="pt")
    return lambda: [model.generate(**prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False).numpy()]


def optimum_whisper(models):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor, pipeline

    processor = AutoProcessor.from_pretrained(models / "whisper")
    listen = pipeline(
        "automatic-speech-recognition",
        ORTModelForSpeechSeq2Seq.from_pretrained(models / "whisper"),
        tokenizer=processor.tokenizer,
        feature_extractor=processor.feature_extractor,
    )
    speech = np.load(models / "speech.npy")

    def transcribe():
        text = listen(speech)["text"]
        assert "window" in text, text
        return [np.array([ord(letter) for letter in text])]

    return transcribe


def fastembed(models):
    from fastembed import TextEmbedding

    model = TextEmbedding(EXPORTS["minilm"][0], specific_model_path=str(models / "minilm"))
    return lambda: [np.array(list(model.embed(SENTENCES * 8)))]


def piper(models):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(SENTENCES[1], without_noise)]


def silero_vad(models):
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    speech = torch.from_numpy(np.load(models / "speech.npy"))
    return lambda: [model.audio_forward(speech, 16000).numpy()]


def insightface(models):
    """A built-in network stands in for its face recogniser. The model passes through a pickle, as to a worker."""
    from insightface.data import get_image
    from insightface.model_zoo import get_model

    model = pickle.loads(pickle.dumps(get_model(str(zoo.path("mobilenetv2")), providers=["CPUExecutionProvider"])))
    picture = get_image("t1")
    return lambda: [model.get_feat(picture)]


def optimize_model(models):
    from onnxruntime.transformers.optimizer import optimize_model

    optimized = optimize_model(str(models / "minilm/model.onnx"), "bert", num_heads=12, hidden_size=384, opt_level=1)
    return _encoder(optimized.model, models)


def block_quantizer(models):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(models / "minilm/model.onnx"), block_size=32)
    quantizer.process()
    return _encoder(quantizer.model.model, models)


def _encoder(proto, models):
    import onnxruntime
    from transformers import AutoTokenizer

    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feed = dict(AutoTokenizer.from_pretrained(models / "minilm")(SENTENCES * 8, padding=True, return_tensors="np"))
    return lambda: session.run(None, feed)


LIBRARIES = sentence_transformers, optimum_generate, optimum_whisper, fastembed, piper, silero_vad, insightface
PROGRAMS = {program.__name__: program for program in (*LIBRARIES, optimize_model, block_quantizer)}


def keep_sessions_on_one_thread():
    """The libraries have no common option for this."""
    import onnxruntime

    construct = onnxruntime.InferenceSession.__init__

    def on_one_thread(self, path_or_bytes, sess_options=None, *arguments, **keywords):
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        construct(self, path_or_bytes, options, *arguments, **keywords)

    onnxruntime.InferenceSession.__init__ = on_one_thread


def measure(name, models, file):
    keep_sessions_on_one_thread()
    call = PROGRAMS[name](models)
    outputs = call()
    seconds = []
    for _ in range(CALLS):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    file.write_bytes(pickle.dumps((outputs, 1e3 * min(seconds))))


def measure_in_process(name, models, under_exec):
    prefix = [sys.executable, "-m", "cliffless", "exec", "--"] if under_exec else []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "result"
        command = [*prefix, sys.executable, __file__, name, "--models", models, "--measure-into", file]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{name} failed on {'cliffless' if under_exec else 'ONNX Runtime'}:\n{finished.stderr}")
        return pickle.loads(file.read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument("--models", type=Path, default=Path(__file__).parents[1] / "build/exported")
    parser.add_argument("--measure-into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PROGRAMS):
        parser.error(f"there is no program {min(unknown)}")
    os.environ.update(OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if arguments.measure_into:
        measure(arguments.names[0], arguments.models, arguments.measure_into)
        return
    if not (arguments.models / "speech.npy").exists():
        prepare(arguments.models)
    all_agree = True
    for name in arguments.names or PROGRAMS:
        expected, their_ms = measure_in_process(name, arguments.models, under_exec=False)
        outputs, our_ms = measure_in_process(name, arguments.models, under_exec=True)
        agreement = check_outputs(expected, outputs)
        all_agree &= bool(agreement.agree)
        print(f"{name}: ONNX Runtime {their_ms:.1f} ms, cliffless {our_ms:.1f} ms; they {agreement.detail}", flush=True)
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
