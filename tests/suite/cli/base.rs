//! Files and folders against a base.

use super::*;
use crate::common::{gaussian, tensor};

impl Sandbox {
    /// Writes `step-N/`: two matrices that each step moves a little, and a file that stays.
    fn write_step(&self, step: usize) {
        let matrix = |seed| {
            let moves = gaussian(seed + 9, 20_000, 1e-4 * step as f32);
            let values: Vec<_> =
                gaussian(seed, 20_000, 1.0).iter().zip(moves).map(|(x, by)| x + by).collect();
            tensor(&values, TypeEx::Bfloat16, &[200, 100])
        };
        let file = file_of(Format::Safetensors, &[("embed", &matrix(1)), ("fc", &matrix(2))]);
        self.write(&format!("step-{step}/model.safetensors"), file);
        self.write(&format!("step-{step}/tokenizer.model"), bytemuck::cast_slice(&gaussian(3, 9000, 1.0)));
        self.write(&format!("step-{step}/config.json"), format!("{{\"step\": {step}}}"));
    }

    fn with_update() -> Self {
        let sandbox = Self::new();
        (0..3).for_each(|step| sandbox.write_step(step));
        sandbox.run("compress step-2/ --base step-1/ -o update.gpk");
        sandbox
    }
}

#[test]
fn a_folder_and_a_file_come_back_from_their_changes() {
    let sandbox = Sandbox::with_update();
    assert!(sandbox.read("update.gpk").len() < 4000);
    assert!(sandbox.run("inspect update.gpk").contains("EXACT against a base"));
    sandbox.run("compress step-2/model.safetensors --base step-1/model.safetensors -o file.gpk");
    sandbox.run("decompress file.gpk --base step-1/model.safetensors -o back.safetensors");
    assert!(sandbox.read("back.safetensors") == sandbox.read("step-2/model.safetensors"));
    // The second time, the base is the result already.
    for output in ["back", "step-1", "step-1"] {
        sandbox.run(&format!("decompress update.gpk --base step-1/ -o {output} --force"));
        for file in ["model.safetensors", "tokenizer.model", "config.json"] {
            assert!(sandbox.read(&format!("{output}/{file}")) == sandbox.read(&format!("step-2/{file}")));
        }
    }
}

#[test]
fn a_lossy_codec_codes_the_difference() {
    let sandbox = Sandbox::with_update();
    let said = sandbox.said("compress step-2 --base step-1 -c RATE:bits=2 -o lossy.gpk");
    assert!(said.contains("with an error of 0.0") || said.contains("with an error of 0%"), "{said}");
    sandbox.run("decompress lossy.gpk --base step-1 -o back");
}

#[test]
fn a_wrong_base_or_a_cut_update_is_refused_by_the_tensor() {
    let sandbox = Sandbox::with_update();
    sandbox.refuse("decompress update.gpk -o back", 1, "\"embed\" needs its base; name that with --base");
    sandbox.refuse("decompress update.gpk --base step-0 -o back", 1, "\"embed\": wrong base");
    sandbox.write("cut.gpk", &sandbox.read("update.gpk")[..200]);
    sandbox.refuse("decompress cut.gpk --base step-1 -o back", 1, "in tensor \"embed\"");
    let mut flipped = sandbox.read("step-1/model.safetensors");
    *flipped.last_mut().unwrap() ^= 1;
    sandbox.write("step-1/model.safetensors", flipped);
    sandbox.refuse("decompress update.gpk --base step-1 -o back", 1, "\"fc\": wrong base");
    sandbox.refuse("compress step-2 --base step-1 -o step-1/config.json --force", 1, "is an input");
}
